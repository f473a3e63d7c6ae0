import numpy as np
import pytest
from scipy.stats import binomtest, bootstrap

from benchmarks.coverage import World, coverage
from marn_jax.evaluation.outcome import Outcome
from marn_jax.reporting.bootstrap import EVERYONE, measure_rows
from tests.support import as_arrays, marn, save_npz


def outcome(right):
    """Each subject has five probes, which all go the same way."""
    subjects = np.repeat(np.arange(len(right)), 5)
    verdicts = {"rank1": np.array([right[subjects], np.ones(len(subjects))])}
    columns = {"half": np.where(subjects < 100, "low", "high")}
    return Outcome(subjects.astype(str), verdicts, columns=columns, counts={"gallery": len(right)})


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


def test_where_nothing_fails_the_interval_is_wilsons_over_people():
    perfect = [outcome(np.ones(100, bool))]
    own, _ = measure_rows({"one": perfect, "other": perfect}, "other", 100)
    expected = binomtest(100, 100).proportion_ci(method="wilson")
    assert (own.estimate.low, own.estimate.high) == pytest.approx(expected, abs=0.001)
    assert own.difference.low < 0 < own.difference.high


@pytest.mark.parametrize(
    "world", [World("identification", 20, 1.6), World("all_pairs", 20, 0.7, (10, 20))], ids=str
)
def test_intervals_cover_the_truth(world):
    """`python -m benchmarks.coverage` has more worlds, and enough trials for a tighter bound."""
    found = coverage(world, trials=200, resamples=100)
    rates = [rate for (_, group, _), (_, rate) in found.items() if group == EVERYONE]
    assert len(rates) >= 6
    assert min(rates) >= 0.9
    assert np.mean(rates) <= 0.985


def test_when_nothing_trains_all_are_tested_and_rates_need_their_trials(tmp_path, capsys):
    rng = np.random.default_rng(0)
    clips = [
        (np.eye(16)[p] + 0.01 * rng.normal(size=(3, 16)), p, "video") for p in [*range(15)] * 2
    ]
    clips += [(np.zeros((3, 16)), 0, "video"), (np.ones((3, 16)), 15, "still")]
    fields = {"data.path": save_npz(tmp_path, as_arrays(clips)), "model.name": "avg_pool"}
    results = marn(
        "run", "features", tmp_path / "w", fields | {"evaluate.protocols": "clip_to_clip"}
    )
    assert results["counts"]["clip_to_clip"] == {
        "subjects": 15,
        "probes": 16,
        "gallery": 15,
        "genuine": 16,
        "impostor": 16 * 14,
        "left_out": 1,
        "unreadable": 1,
        "copies": 0,
    }
    measured = results["methods"]["avg_pool"]["protocols"]["clip_to_clip"]
    assert measured.pop("eer") == pytest.approx(1 / 16)
    assert measured == dict.fromkeys(("rank1", "rank5", "rank10", "tar@1%"), 15 / 16)
    assert " n/a " in capsys.readouterr().out
    for name in ("report.md", "tables.tex"):
        text = (tmp_path / "w/report" / name).read_text()
        assert "15 people, 16 probes, 15 in the gallery" in text
        assert "1 people left out, 1 unreadable" in text
