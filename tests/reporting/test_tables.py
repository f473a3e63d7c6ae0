import shutil
import subprocess

import pytest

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
