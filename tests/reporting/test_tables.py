import re
import shutil
import subprocess

import pytest

from marn_jax.reporting.intervals import Estimate
from marn_jax.reporting.latex import joined_floats
from marn_jax.reporting.result_tables import _best
from marn_jax.reporting.tables import Table, csv_text

HOSTILE = Table(
    "50% & more", ["a|b", "x_y"], [[r"\input{secret}", "<b>"], ["[link](x)", "$1^2~#\nnext"]]
)


def test_users_text_stays_text():
    markdown, latex = HOSTILE.markdown(), HOSTILE.latex("100%")
    assert [part in markdown for part in (r"a\|b", r"\<b\>", r"[link]\(x)", "# next")] == [True] * 4
    assert r"\textbackslash{}input\{secret\}" in latex
    assert r"\caption{50\% \& more. 100\%}" in latex
    assert csv_text([["=SUM(A1)", "\t@x", -1.5, "a,b"]]) == "'=SUM(A1),'@x,-1.5,\"a,b\"\n"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    body = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(body + HOSTILE.latex("") + r"\end{document}")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True
    )
    assert (tmp_path / "paper.pdf").stat().st_size


def test_the_best_is_whatever_prints_the_same_and_the_lowest_error():
    values = [Estimate(value, 0, 1) for value in (0.1, 0.9, 0.9002, 0.899)]
    assert _best([None, *values], "rank1") == [2, 3]
    assert _best(values, "eer") == [0]
    assert _best([None, values[0]], "rank1") == []


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_table_fits_a_two_column_page_without_shrinking(tmp_path):
    def table(rows, columns, label="MARN"):
        header = ["Method", *(f"camera {number} by the door" for number in range(columns))]
        body = [[label, *["-10.5 [-20.5, +10.5]"] * columns]] * rows
        return Table("T", header, body, best=frozenset({(0, 1)}), name=f"t{columns}").latex("")

    tables = [table(2, 2), table(14, 5), table(70, 20), table(30, 7, "a long label, " * 6)]
    assert [r"\begin{table}" in each for each in tables] == [True, False, False, False]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\newcommand\resizebox[3]{#3}"
        rf"\begin{{document}}{joined_floats(tables)}\end{{document}}"
    )
    log = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True
    ).stdout
    assert b"Overfull" not in log and b"too large" not in log
    labels = re.findall(r"\\label\{(.*)\}", "".join(tables))
    assert len(set(labels)) == len(labels) > len(tables)
