"""What only a report needs: the EER, the scores' histograms and the worst pairs.

They take a second pass over the scores, which validation during training is spared.
"""

from dataclasses import replace

import numpy as np

from marn_jax.evaluation.comparisons import Comparisons, Pairs
from marn_jax.evaluation.metrics import ErrorCounter
from marn_jax.evaluation.outcome import Outcome, WorstPairs

WORST_PAIRS = 8  # Of each kind.
_IMPOSTORS_SAMPLED = 1 << 16
_BINS = 60


def with_details(outcome: Outcome, comparisons: Comparisons) -> Outcome:
    """Unchanged unless there are both genuine and impostor pairs."""
    if not (outcome.counts["genuine"] and outcome.counts["impostor"]):
        return outcome
    assert outcome.genuine is not None and outcome.people is not None and outcome.impostors
    genuine = outcome.genuine[outcome.is_genuine]
    counter, rng = ErrorCounter(genuine), np.random.default_rng(0)
    chance = _IMPOSTORS_SAMPLED / outcome.counts["impostor"]
    samples: list[Pairs] = []
    worst: list[Pairs] = []
    for pairs in comparisons.pairs():
        counter.add(pairs.scores[~pairs.same])
        samples.append(_chosen(pairs, ~pairs.same & (rng.random(len(pairs.same)) < chance)))
        worst = [_worst(_joined([*worst, _worst(pairs)]))]
    eer, sample = counter.eer(), _joined(samples)
    people = [
        np.searchsorted(outcome.people, side.subjects[own])
        for side, own in ((comparisons.first, sample.first), (comparisons.second, sample.second))
    ]
    return replace(
        outcome,
        eer=eer,
        eer_impostors=outcome.impostors.extended(sample.scores, np.array(people), eer),
        histogram=_histogram(genuine, sample.scores),
        worst=_named(worst[0], comparisons),
    )


def _worst(pairs: Pairs) -> Pairs:
    """A comparison that could not be made has nothing to show."""
    chosen = []
    for kind, sign in ((~pairs.same, -1), (pairs.genuine, 1)):
        rows = np.flatnonzero(kind & (pairs.scores > -np.inf))
        keys = sign * pairs.scores[rows]
        if len(rows) > WORST_PAIRS:
            near = keys <= np.partition(keys, WORST_PAIRS)[WORST_PAIRS]
            rows, keys = rows[near], keys[near]
        chosen.append(rows[np.argsort(keys, kind="stable")[:WORST_PAIRS]])
    return _chosen(pairs, np.concatenate(chosen))


def _chosen(pairs: Pairs, rows: np.ndarray) -> Pairs:
    first, second, scores, same, genuine, _ = pairs
    return Pairs(first[rows], second[rows], scores[rows], same[rows], genuine[rows])


def _joined(blocks: list[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*(block[:-1] for block in blocks), strict=True)))


def _named(pairs: Pairs, comparisons: Comparisons) -> WorstPairs:
    sides = [(comparisons.first, pairs.first), (comparisons.second, pairs.second)]
    return WorstPairs(
        pairs.scores,
        pairs.same,
        names=np.array([side.names[own] for side, own in sides]),
        subjects=np.array([side.subjects[own] for side, own in sides]),
        media=np.array([side.media[own] for side, own in sides]),
        faces=np.zeros(0, np.uint8),
    )


def _histogram(genuine: np.ndarray, impostor: np.ndarray) -> np.ndarray:
    finite = [scores[np.isfinite(scores)].astype(np.float64) for scores in (genuine, impostor)]
    edges = np.histogram_bin_edges(np.concatenate(finite), _BINS)
    genuine_bins, impostor_bins = (np.append(np.histogram(each, edges)[0], 0) for each in finite)
    return np.array([edges, genuine_bins / len(genuine), impostor_bins / len(impostor)])
