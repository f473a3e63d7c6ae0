import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import roc_curve, top_k_accuracy_score

from marn_jax import InputError, metrics
from marn_jax.evaluation.metrics import fraction_above, search

# Few distinct values, so that ties are everywhere.
scores = st.lists(st.integers(0, 8), min_size=1, max_size=30)
rates = st.sampled_from([0, 0.01, 0.1, 0.25, 0.29, 0.5, 1])


@given(scores, scores, rates)
def test_roc_and_tar_match_scikit_learn(genuine, impostor, far):
    labels = [1] * len(genuine) + [0] * len(impostor)
    fars, tars, _ = roc_curve(labels, genuine + impostor, drop_intermediate=False)
    np.testing.assert_allclose(metrics.roc(genuine, impostor), [fars, tars])
    assert metrics.tar_at_far(genuine, impostor, far) == pytest.approx(tars[fars <= far].max())


@given(scores, scores)
def test_eer_is_where_scikit_learns_roc_has_equal_errors(genuine, impostor):
    labels = [1] * len(genuine) + [0] * len(impostor)
    fars, tars, _ = roc_curve(labels, genuine + impostor)
    # FAR - FRR rises strictly along the curve, so FAR is a function of it.
    assert metrics.eer(genuine, impostor) == pytest.approx(np.interp(0, fars + tars - 1, fars))


@given(st.integers(0, 1000), st.integers(0, 20), st.integers(0, 30))
def test_eer_never_accepts_a_comparison_that_was_not_made(seed, lost_genuine, lost_impostors):
    rng = np.random.default_rng(seed)
    genuine, impostor = rng.normal(-300, 50, 20), rng.normal(-350, 50, 30)
    genuine[:lost_genuine] = impostor[:lost_impostors] = -np.inf
    cuts = [-np.inf, *genuine, *impostor]
    best = min(max(np.mean(impostor > cut), np.mean(genuine <= cut)) for cut in cuts)
    assert metrics.eer(genuine, impostor) == pytest.approx(best)


def test_a_rate_that_floating_point_rounds_down():
    assert metrics.tar_at_far([70.5], np.arange(100), 0.29) == 1


@given(arrays(float, (9, 4), elements=st.integers(0, 5)), rates)
def test_tpir_matches_trying_every_threshold(table, fpir):
    probes, gallery = np.array([0, 1, 2, 2, 0, 7, 8, 9, 7]), np.array([0, 1, 2, 2])
    best = 0
    for threshold in np.arange(-0.5, 6):
        hits = [
            row[gallery == who].max() > max(threshold, row[gallery != who].max())
            for row, who in zip(table[:5], probes, strict=False)
        ]
        if np.mean(table[5:].max(axis=1) > threshold) <= fpir:
            best = max(best, np.mean(hits))
    assert metrics.tpir_at_fpir(table, probes, gallery, fpir) == pytest.approx(best)


def test_cmc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    table, truth = rng.normal(size=(60, 7)), np.arange(60) % 7
    expected = [top_k_accuracy_score(truth, table, k=k) for k in range(1, 7)]
    np.testing.assert_allclose(metrics.cmc(table, truth, np.arange(7)), [*expected, 1])


def test_equal_scores_earn_nothing():
    flat = np.zeros((4, 3))
    assert list(metrics.cmc(flat, [0, 1, 2, 0], [0, 1, 2])) == [0, 0, 1]
    assert metrics.tar_at_far(flat, flat, 0.5) == 0
    assert metrics.tpir_at_fpir(flat, [0, 1, 5, 6], [0, 1, 2], 1) == 0
    assert metrics.ten_fold_accuracy(np.zeros(40), [True, False] * 20).mean() == 0.5


@given(st.integers(0, 1000))
def test_each_folds_threshold_comes_from_the_other_folds(seed):
    rng = np.random.default_rng(seed)
    same = np.arange(80) % 2 == 0
    values, folds, expected = rng.normal(size=80) + same, np.arange(80) // 8, []
    for fold in range(10):
        others, ordered = folds != fold, np.sort(values[folds != fold])
        cuts = [-np.inf, *(ordered[1:] + ordered[:-1]) / 2, np.inf]
        cut = max(cuts, key=lambda cut: np.sum((values[others] > cut) == same[others]))
        expected.append(np.mean((values[~others] > cut) == same[~others]))
    np.testing.assert_allclose(metrics.ten_fold_accuracy(values, same), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.tar_at_far([1], [0], 5), "from 0 to 1"),
        (lambda: metrics.tar_at_far([np.nan], [0], 0.1), "NaN"),
        (lambda: metrics.tar_at_far([1], [], 0.1), "impostor"),
        (lambda: metrics.tpir_at_fpir([[1, 0]], [0], [0, 1], 0.1), "without one"),
        (lambda: metrics.cmc([[1, 0]], [0, 1], [0, 1]), "shape"),
    ],
)
def test_unanswerable_questions_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.fixture
def bob(real_data):
    return real_data / "protocols/scores/bob_measure"


def test_bob_measure_verification(bob):
    data = json.loads((bob / "nonsep.json").read_text())
    far, tar = metrics.roc(data["positives"], data["negatives"])
    assert np.trapezoid(tar, far) == pytest.approx(0.9326)
    assert metrics.tar_at_far(data["positives"], data["negatives"], [0.01, 0.1]) == pytest.approx(
        [0.52, 0.88]
    )
    labels, values = np.loadtxt(bob / "test-1.txt").T
    known = np.isfinite(values)
    assert fraction_above(values[known & (labels < 0)], -0.008025286) == pytest.approx(27 / 479)


def test_bob_measure_identification(bob):
    data = json.loads((bob / "cmc.json").read_text())
    table = np.column_stack([data["positives"], data["negatives"]])
    curve = metrics.cmc(table, [0] * 100, np.arange(20))
    assert curve[:5] == pytest.approx([0.76, 0.89, 0.96, 0.98, 1])

    cases = json.loads((bob / "open_set.json").read_text())
    for name, (tpir, fpir) in {"test0": (1, 0), "test1": (6 / 7, 0), "test2": (6 / 7, 0.5)}.items():
        mated = np.array([probe.get("positive") is not None for probe in cases[name]])
        table = [
            [p["positive"] if m else -9, max(p["negatives"])]
            for p, m in zip(cases[name], mated, strict=True)
        ]
        found = search(table, np.where(mated, 0, 5), [0, 1])
        assert fraction_above(found.hit_scores[mated], 0.5) == pytest.approx(tpir)
        assert fraction_above(found.best_other[~mated], 0.5) == pytest.approx(fpir)


@pytest.mark.parametrize(
    "labels", [(1, -1), (1.0, 0.0), ("1", "0"), ("1", "-1"), ("True", "False")]
)
def test_pairs_may_be_labelled_in_any_usual_way(labels, reported):
    with np.load(reported / "pair_labels.npz") as given:
        found = metrics.ten_fold_accuracy(given["scores"], np.where(given["truth"], *labels))
    assert found.mean() == pytest.approx(0.842, abs=5e-4)


@pytest.mark.parametrize("labels", [(1, 2), (0, -1), (1, 1), ("same", "other"), (0.9, 0.1)])
def test_other_labels_are_refused(labels):
    with pytest.raises(InputError, match="same must hold"):
        metrics.ten_fold_accuracy(np.arange(20), np.resize(labels, 20))
