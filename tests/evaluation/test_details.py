"""The second pass over a protocol's scores, against the whole table."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from marn_jax import metrics
from marn_jax.evaluation import comparisons, details, impostors, score_tables, scoring
from marn_jax.evaluation.conventions import CONVENTIONS
from marn_jax.features.media import Media
from marn_jax.features.protocols import (
    AllPairs,
    Classification,
    Identification,
    MediaGroups,
    Verification,
)
from marn_jax.reporting.bootstrap import measure_rows
from marn_jax.reporting.score_files import write_scores

PEOPLE = 30
SUBJECTS = np.arange(4 * PEOPLE) % PEOPLE
NAMES = np.array([f"m{row}" for row in range(len(SUBJECTS))])
MEDIA = Media(NAMES, np.ones(len(NAMES), int), SUBJECTS.astype(str), NAMES, NAMES, NAMES)
EVERY = MediaGroups.of(range(len(NAMES)), True)


def draw(rng, noise=1.0):
    levels = noise * rng.lognormal(0, 0.3, PEOPLE)[SUBJECTS, None]
    return rng.normal(size=(PEOPLE, 8))[SUBJECTS] + levels * rng.normal(size=(len(NAMES), 8))


def distance(first, second):
    """A score in the hundreds, and never positive."""
    return -30 * np.sum((first[..., None, :] - second[..., None, :, :]) ** 2, axis=-1)


def table_of(first, second):
    return np.where(first.any(1)[:, None] & second.any(1), distance(first, second), -np.inf)


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("kind", ["search", "all", "all twins", "listed", "listed twins"])
def test_few_scores_are_kept_yet_the_eer_and_the_worst_pairs_are_exact(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(score_tables, "_SCORES_PER_BLOCK", 500)
    monkeypatch.setattr(comparisons, "_PAIRS_PER_BLOCK", 500)
    monkeypatch.setattr(impostors, "_SCORES_FOR_CURVES", 10)
    monkeypatch.setattr(details, "_IMPOSTORS_SAMPLED", 300)
    rng = np.random.default_rng(0)
    vectors = draw(rng)
    twins = vectors + rng.normal(size=vectors.shape) if "twins" in kind else None
    vectors[40] = 0
    pairs = np.argwhere(NAMES[:, None] != NAMES if "twins" in kind else np.tri(120, k=-1).T)
    if kind == "search":
        pairs = np.argwhere(np.ones((90, PEOPLE))) + np.array([PEOPLE, 0])
        sides = MediaGroups.of(range(PEOPLE, 120), True), MediaGroups.of(range(PEOPLE), True)
        given = Identification(*sides, np.zeros(PEOPLE)), MEDIA, vectors[PEOPLE:], vectors[:PEOPLE]
        score, compare = scoring.identify, comparisons.of_search
    elif kind.startswith("all"):
        given = AllPairs(EVERY), MEDIA, vectors, twins
        score, compare = scoring.verify_all, comparisons.of_pairs
    else:
        given = Verification(EVERY, pairs, np.equal(*SUBJECTS[pairs.T])), MEDIA, vectors, twins
        score, compare = scoring.verify, comparisons.of_pairs
    named = compare(*given, distance)
    found = details.with_details(score(*given, score=distance), named)

    scores = table_of(vectors, vectors if twins is None else twins)[*pairs.T]
    same = np.equal(*SUBJECTS[pairs.T])
    assert found.eer == pytest.approx(metrics.eer(scores[same], scores[~same]))
    assert found.eer > 2 * found.curves["roc"][0].max()  # Past all that the first pass kept.
    order = np.argsort(scores)[np.isneginf(scores).sum() :]
    worst = np.append(order[~same[order]][::-1][:8], order[same[order]][:8])
    np.testing.assert_allclose(found.worst.scores, scores[worst])
    np.testing.assert_array_equal(found.worst.names, NAMES[pairs[worst].T])

    write_scores(tmp_path, "p", found, named, every_pair=False)
    lines = read(tmp_path / "scores/p.pairs.csv")
    assert [[line["first"], line["second"]] for line in lines] == NAMES[pairs].tolist()
    assert [line["same"] == "1" for line in lines] == same.tolist()
    np.testing.assert_allclose([float(line["score"]) for line in lines], scores, rtol=1e-8)


def test_probes_are_named_with_their_mates_and_rivals(tmp_path):
    media = replace(MEDIA, names=np.array(["=a,b", *NAMES[1:]]))
    probes = MediaGroups.of([[30, 60], [31, 61, 91, 1], 32, 5], True)
    protocol = Identification(probes, MediaGroups.of([0, 1, 2, 90], False), np.array([0, 1, 0, 0]))
    vectors = np.array([[1, 3, 0, 2], [1, 5, 0, 0], [0, 0, 0, 0], [1, 2, 3, 0.0]])
    given = protocol, media, vectors, np.eye(4)
    named = comparisons.of_search(*given, score_tables.dot_products)
    outcome = details.with_details(scoring.identify(*given), named)
    write_scores(tmp_path, "p", outcome, named, every_pair=False)
    assert (tmp_path / "scores/p.probes.csv").read_text().splitlines()[1:] == [
        "m30 + m60,0,m90,2.0,2,m1,1,3.0",
        'm31 + 3 more,1,m1,5.0,1,"\'=a,b",0,1.0',
        "m32,2,m2,-inf,inf,,,",
        "m5,5,,,,m2,2,3.0",
    ]
    assert len(read(tmp_path / "scores/p.templates.csv")) == 6
    assert outcome.worst.scores[outcome.worst.same].tolist() == [2, 5]  # A probe's best mate.

    write_scores(tmp_path, "p", scoring.identify(*given, CONVENTIONS["insightface"]), named, False)
    assert read(tmp_path / "scores/p.probes.csv")[0]["rank"] == "1"


def test_a_closed_sets_shots_are_named_with_their_classes(tmp_path):
    given = (
        Classification(MediaGroups.of([0, 1], True)),
        MEDIA,
        np.array([[3, 1.0]] * 2),
        ["0", "1"],
    )
    write_scores(tmp_path, "p", scoring.classify(*given), comparisons.of_classes(*given), False)
    assert (tmp_path / "scores/p.probes.csv").read_text().splitlines()[1:] == [
        "m0,0,0,3.0,1,1,1,1.0",
        "m1,1,1,1.0,2,0,0,3.0",
    ]


def all_pairs(vectors):
    given = AllPairs(EVERY), MEDIA, vectors, None, distance
    return details.with_details(scoring.verify_all(*given), comparisons.of_pairs(*given))


def test_the_eers_interval_covers_the_truth_and_is_not_far_too_wide(monkeypatch):
    monkeypatch.setattr(details, "_IMPOSTORS_SAMPLED", 2000)
    rng = np.random.default_rng(0)
    outcomes = [all_pairs(draw(rng)) for _ in range(100)]
    values = [outcome.eer for outcome in outcomes]
    found = [measure_rows({"": [outcome]}, "", 100)[-1].estimate for outcome in outcomes]
    assert np.mean([each.low <= np.mean(values) <= each.high for each in found]) >= 0.9
    assert np.mean([each.high - each.low for each in found]) < 1.5 * 3.92 * np.std(values)


@pytest.mark.parametrize(("value", "eer"), [(1.0, 0.5), (0.0, 1.0)])
def test_equal_or_empty_templates_earn_nothing(value, eer):
    found = measure_rows({"": [all_pairs(np.full((len(NAMES), 2), value))]}, "", 100)[-1]
    assert (found.metric, found.estimate.value) == ("eer", eer)
    assert found.estimate.low < eer <= found.estimate.high
