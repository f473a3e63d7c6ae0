"""An outcome's metrics under other weights of its people, with thresholds set anew each time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from marn_jax.evaluation.impostors import FARS, Impostors, accepted_by_person
from marn_jax.evaluation.metrics import equal_error
from marn_jax.evaluation.outcome import FPIRS, Outcome

_BOTH = 0.5**0.5  # A pair of two people moves with each by this much, which keeps its variance.


class Resampled(NamedTuple):
    """Of shape `[R]`."""

    whole: np.ndarray
    frozen: np.ndarray  # At the sample's own threshold.


def people_of(outcome: Outcome) -> np.ndarray:
    return np.unique(outcome.subjects) if outcome.people is None else outcome.people


def resample(
    outcome: Outcome, metric: str, weights: np.ndarray, groups: list[np.ndarray | float]
) -> Iterator[Resampled]:
    """For each group of rows, the metric under `[R, people]` weights, of mean 1 and variance 1."""
    owners = np.searchsorted(people_of(outcome), outcome.subjects)
    partners = owners if outcome.partners is None else outcome.partners
    shared, size = partners != owners, weights.shape[1]
    parts = list(
        zip(outcome.decisions[metric], _thresholds(outcome, metric, weights, owners), strict=True)
    )

    def total(values: np.ndarray) -> np.ndarray:
        own, others = values * (1 - shared), values * shared
        masses = np.bincount(owners, own + others * _BOTH, size)
        masses += np.bincount(partners, others * _BOTH, size)
        return values.sum() + (weights - 1) @ masses

    def accepted(counts: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        sure = scores > thresholds.max()
        rows = np.flatnonzero((counts != 0) & ~sure & (scores > thresholds.min()))
        unsure = weights[:, owners[rows]] * (scores[rows] > thresholds[:, None])
        return total(counts * sure) + unsure @ counts[rows]

    for within in groups:
        rates = []
        for (right, every), moving in parts:
            if (counts := every * within).any():
                frozen = total(right * counts)
                if moving is None:
                    whole = frozen
                elif metric == "accuracy":  # An impostor pair is right until it is accepted.
                    same = outcome.is_genuine
                    whole = total(counts * ~same) + accepted(counts * (2 * same - 1), *moving)
                else:
                    whole = accepted(counts, *moving)
                rates.append(np.array([whole, frozen]) / total(counts))
        yield Resampled(*np.mean(rates, axis=0))


def resample_eer(outcome: Outcome, weights: np.ndarray) -> np.ndarray:
    """The EER under `[R, people]` weights, `[R]`."""
    impostors = outcome.eer_impostors
    assert impostors and outcome.genuine is not None and outcome.eer is not None
    genuine = outcome.genuine[outcome.is_genuine]
    owners = np.searchsorted(people_of(outcome), outcome.subjects[outcome.is_genuine])
    cuts, people = _cuts_near_eer(genuine, impostors), weights.shape[1]
    accepted = weights @ accepted_by_person(genuine, np.ones(len(genuine)), owners, people, cuts)
    totals = weights @ np.bincount(owners, minlength=people)
    frr = np.maximum(1 - np.cumsum(accepted, axis=1) / totals[:, None], 0)
    return equal_error(impostors.rates(cuts, outcome.eer, weights), frr)


def _cuts_near_eer(genuine: np.ndarray, impostors: Impostors) -> np.ndarray:
    """A few hundred falling scores, ever closer together towards where FAR meets FRR."""
    scores = np.concatenate([genuine, impostors.scores])
    steps = np.append(
        np.full(len(genuine), 1 / len(genuine)), impostors.multiplicities / impostors.total
    )
    order = np.argsort(-scores)
    gaps, wanted = np.cumsum(steps[order]) - 1, np.geomspace(1e-7, 1, 150)  # FAR less FRR.
    places = np.searchsorted(gaps, np.concatenate([-wanted, wanted]))
    cuts = np.unique(scores[order[np.clip([places - 1, places], 0, len(order) - 1)]])[::-1]
    return cuts[cuts > -np.inf]


def _thresholds(
    outcome: Outcome, metric: str, weights: np.ndarray, owners: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray] | None]:
    """For each part of the gallery, the rows' scores and each resample's threshold, if any."""
    if metric in FARS and outcome.impostors and outcome.genuine is not None:
        return [(outcome.genuine, outcome.impostors.thresholds(FARS[metric], weights))]
    if metric == "accuracy" and outcome.genuine is not None:
        # A fold's threshold comes from other pairs than its own, so here from another resample.
        order = np.argsort(outcome.genuine)
        gains = np.roll(weights, 1, axis=0)[:, owners[order]] * (1 - 2 * outcome.is_genuine[order])
        cuts = outcome.genuine[order]
        return [(outcome.genuine, cuts[np.cumsum(gains, axis=1).argmax(axis=1)])]
    if metric not in FPIRS or outcome.open_set is None:
        return [None]
    parts: list[tuple[np.ndarray, np.ndarray] | None] = []
    for hits, alarms in zip(*outcome.open_set, strict=True):
        unmated = np.flatnonzero(~np.isnan(alarms))
        unmated = unmated[np.argsort(-alarms[unmated])]
        raised = np.cumsum(weights[:, owners[unmated]], axis=1)
        tolerated = np.sum(raised <= FPIRS[metric] * raised[:, -1:], axis=1)
        parts.append((hits, alarms[unmated][np.maximum(tolerated - outcome.spare_alarms, 0)]))
    return parts
