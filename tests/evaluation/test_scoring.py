from dataclasses import replace

import numpy as np
import pytest

from marn_jax import metrics
from marn_jax.evaluation import score_tables, scoring
from marn_jax.evaluation.outcome import load_outcomes, save_outcomes
from marn_jax.evaluation.resampling import resample
from marn_jax.features.media import Media
from marn_jax.features.protocols import (
    AllPairs,
    Classification,
    Identification,
    MediaGroups,
    Verification,
)
from tests.support import unit

PEOPLE, PROBES = 20, 200
SUBJECTS = np.arange(PEOPLE + PROBES) % PEOPLE
NAMES = np.arange(len(SUBJECTS)).astype(str)
MEDIA = Media(
    NAMES,
    np.arange(len(NAMES)) + 1,
    SUBJECTS.astype(str),
    NAMES,
    NAMES,
    NAMES,
    {"odd": (SUBJECTS % 2).astype(str)},
)
SEARCH = Identification(
    MediaGroups.of(range(PEOPLE, len(NAMES)), True),
    MediaGroups.of(range(PEOPLE), False),
    np.arange(PEOPLE) % 2,
)
_rng = np.random.default_rng(0)
VECTORS = unit(_rng.normal(size=(PEOPLE, 12))[SUBJECTS] + 0.8 * _rng.normal(size=(len(NAMES), 12)))


def by_the_public_metrics(rows):
    table, sought, enrolled = (
        VECTORS[PEOPLE:][rows] @ VECTORS[:PEOPLE].T,
        SUBJECTS[PEOPLE:][rows],
        SUBJECTS[:PEOPLE],
    )
    mates = sought[:, None] == enrolled
    halves = [metrics.tpir_at_fpir(table[:, h::2], sought, enrolled[h::2], 0.1) for h in (0, 1)]
    return {
        "rank1": metrics.cmc(table, sought, enrolled)[0],
        "tpir@10%": np.mean(halves),
        "tar@1%": metrics.tar_at_far(table[mates], table[~mates], 0.01),
    }


@pytest.mark.parametrize("block", [1 << 22, 60])
def test_identification_equals_the_public_metrics_in_blocks_of_any_size(block, monkeypatch):
    monkeypatch.setattr(score_tables, "_SCORES_PER_BLOCK", block)
    found = scoring.identify(SEARCH, MEDIA, VECTORS[PEOPLE:], VECTORS[:PEOPLE]).metrics()
    expected = by_the_public_metrics(slice(None))
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_weights_act_as_repeated_probes_and_survive_saving(tmp_path):
    save_outcomes(
        tmp_path / "o.npz",
        {"a/b": scoring.identify(SEARCH, MEDIA, VECTORS[PEOPLE:], VECTORS[:PEOPLE])},
    )
    outcome, weights = (
        load_outcomes(tmp_path / "o.npz")["a/b"],
        np.random.default_rng(1).integers(0, 4, PEOPLE),
    )
    repeats = weights[np.searchsorted(outcome.people, outcome.subjects)]
    expected = by_the_public_metrics(np.repeat(np.arange(PROBES), repeats))
    for name in ("rank1", "tpir@10%"):
        [found] = resample(outcome, name, weights[None], [1.0])
        assert found.whole[0] == pytest.approx(expected[name])


def test_thinned_impostors_keep_their_people_and_their_threshold(monkeypatch):
    monkeypatch.setattr(score_tables, "_SCORES_PER_BLOCK", 1000)
    monkeypatch.setattr("marn_jax.evaluation.impostors._SCORES_PER_OCTAVE", 64)
    found = scoring.verify_all(AllPairs(MediaGroups.of(range(len(NAMES)), True)), MEDIA, VECTORS)
    table, kept = VECTORS @ VECTORS.T, found.impostors
    assert len(kept.scores) < kept.multiplicities.sum() / 2
    for score, people in zip(kept.scores, found.people[kept.people.T], strict=True):
        sides = (MEDIA.subjects == person for person in people)
        assert np.abs(table[np.ix_(*sides)] - score).min() < 1e-9
    impostors = table[np.triu(SUBJECTS[:, None] != SUBJECTS)]
    [threshold] = kept.thresholds(0.01, np.ones((1, PEOPLE)))
    assert np.mean(impostors > threshold) == pytest.approx(0.01, rel=0.02)
    assert found.counts["impostor"] == len(impostors)


def test_an_empty_probe_stays_and_misses_even_when_all_else_is_negative():
    gallery, probes = np.eye(PEOPLE), np.eye(PEOPLE)[SUBJECTS[PEOPLE:]] - 2
    probes[:50] = 0
    found = scoring.identify(SEARCH, MEDIA, probes, gallery).metrics()
    assert (found["rank1"], found["rank10"]) == (0.75, 0.75)


def test_templates_of_one_source_are_never_compared():
    sources = NAMES.copy()
    sources[PEOPLE] = sources[1]  # The first probe verdicts its video with the second person.
    probes = np.eye(PEOPLE)[SUBJECTS[PEOPLE:]]
    probes[0, 1] = 5
    for apart in (False, True):
        protocol, media = replace(SEARCH, sources_apart=apart), replace(MEDIA, sources=sources)
        assert (
            scoring.identify(protocol, media, probes, np.eye(PEOPLE)).verdicts["rank1"][0, 0]
            == apart
        )


@pytest.mark.parametrize("table", [1 << 27, 1000])
def test_pair_scores_are_dot_products(table, monkeypatch):
    monkeypatch.setattr(score_tables, "_SCORES_PER_TABLE", table)
    pairs, vectors = np.random.default_rng(2).integers(0, 150, (3000, 2)), VECTORS.copy()
    vectors[7] = 0
    expected = np.where((pairs == 7).any(axis=1), -np.inf, np.vecdot(*vectors[pairs.T]))
    np.testing.assert_allclose(scoring.pair_scores(vectors, pairs), expected, atol=1e-12)
    same = np.equal(*SUBJECTS[pairs.T])
    found = scoring.verify(
        Verification(MediaGroups.of(range(len(NAMES)), True), pairs, same), MEDIA, vectors
    )
    assert found.metrics()["tar@1%"] == pytest.approx(
        metrics.tar_at_far(expected[same], expected[~same], 0.01)
    )


def test_frame_level_accuracy_weighs_shots_by_length():
    scores = np.array([[1, 0], [1, 0], [1, 0.0]])  # Right, wrong, and a person it does not know.
    found = scoring.classify(
        Classification(MediaGroups.of([0, 1, 2], True)), MEDIA, scores, ["0", "1"]
    ).metrics()
    assert found == pytest.approx({"shot_accuracy": 1 / 3, "frame_accuracy": 1 / 6})


@pytest.mark.parametrize("has_twins", [False, True])
def test_all_pairs_in_blocks_equal_the_listed_pairs(has_twins, monkeypatch):
    monkeypatch.setattr(score_tables, "_SCORES_PER_BLOCK", 1000)
    rng, rows = np.random.default_rng(1), np.arange(len(NAMES))
    media = replace(MEDIA, sources=(rows % 150).astype(str))
    vectors, twins = unit(
        rng.normal(size=(PEOPLE, 8))[SUBJECTS] + rng.normal(size=(2, len(rows), 8))
    )
    vectors[3] = twins[5] = 0
    others = twins if has_twins else vectors
    scores = {True: [], False: []}
    for a, b in np.ndindex(len(rows), len(rows)):
        if a % 150 != b % 150 and (has_twins or a < b):
            is_empty = not (vectors[a].any() and others[b].any())
            scores[SUBJECTS[a] == SUBJECTS[b]].append(
                -np.inf if is_empty else vectors[a] @ others[b]
            )
    protocol = AllPairs(MediaGroups.of(rows, True))
    found = scoring.verify_all(protocol, media, vectors, twins if has_twins else None)
    assert len(found.subjects) == len(scores[True])
    for name in ("tar@1%", "tar@0.1%"):
        expected = metrics.tar_at_far(scores[True], scores[False], scoring.FARS[name])
        assert found.metrics()[name] == pytest.approx(expected)


def test_a_breakdowns_values_are_one_group_whatever_their_case():
    cameras = np.array(["Door", "hall", "door", "HALL"])[SUBJECTS % 4]
    media = replace(MEDIA, columns={"camera": cameras})
    outcome = scoring.identify(SEARCH, media, VECTORS[PEOPLE:], VECTORS[:PEOPLE])
    assert outcome.columns["camera"].tolist() == ["Door", "hall"] * (PROBES // 2)
