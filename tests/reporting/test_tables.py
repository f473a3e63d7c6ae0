import shutil
import subprocess

import numpy as np
import pytest
from scipy.stats import bootstrap

from marn_jax.evaluation.outcome import Outcome
from marn_jax.reporting.bootstrap import EVERYONE, measure_rows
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


def outcome(right):
    """Each subject has five probes, which all go the same way."""
    subjects = np.repeat(np.arange(len(right)), 5)
    shares = {"rank1": np.array([right[subjects], np.ones(len(subjects))])}
    return Outcome(
        subjects.astype(str), shares, columns={"half": np.where(subjects < 100, "low", "high")}
    )


def test_intervals_resample_subjects_in_pairs_as_scipy_does():
    rng = np.random.default_rng(0)
    base = rng.random(200) < 0.5
    seeds = [base | (rng.random(200) < 0.1) for _ in range(2)]
    found = measure_rows({"base": [outcome(base)], "ours": list(map(outcome, seeds))}, "base", 4000)
    ours = {m.group: m for m in found if m.row == "ours"}
    mean = np.mean(seeds, axis=0)
    for estimate, values in (
        (ours[EVERYONE].estimate, mean),
        (ours[EVERYONE].difference, mean - base),
    ):
        low, high = bootstrap([values], np.mean, method="percentile", rng=rng).confidence_interval
        assert (estimate.value, estimate.low, estimate.high) == pytest.approx(
            (values.mean(), low, high), abs=0.006
        )
    assert ours["half", "low"].estimate.value == pytest.approx(mean[:100].mean())
