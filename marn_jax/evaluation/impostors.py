"""The impostor scores that can set a threshold, each with its two people, kept for intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marn_jax.evaluation.metrics import allowed_errors, keep_highest

FARS = {"tar@1%": 1e-2, "tar@0.1%": 1e-3, "tar@1e-4": 1e-4, "tar@1e-5": 1e-5, "tar@1e-6": 1e-6}
_SCORES_FOR_CURVES = 1 << 22
_SCORES_PER_OCTAVE = 2048  # Of ranks. Beyond the first, one score stands for several.


@dataclass(frozen=True, eq=False)
class Impostors:
    """The top of the impostor scores, falling, and thinned as their ranks grow."""

    scores: np.ndarray  # [m]
    multiplicities: np.ndarray  # [m]: how many pairs each stands for.
    people: np.ndarray  # [2, m]: into the outcome's `people`.
    pairs: np.ndarray  # [people]: how many of all the impostor pairs each person is in.

    @property
    def total(self) -> int:
        return int(self.pairs.sum()) // 2

    def thresholds(self, far: float, weights: np.ndarray) -> np.ndarray:
        """The threshold under each of `[R, people]` weightings of the people, `[R]`.

        A pair moves with both its people. That would count its own chance twice, so the moves are
        shrunk to the dyadic variance (Fafchamps and Gubert 2007).
        """
        ranks = np.cumsum(self.multiplicities)
        reach = np.searchsorted(ranks, _reach(far, self.total)) + 1
        first, second = self.people[:, :reach]
        moves = (weights - 1) * self._shrinkage(far, ranks)
        raised = np.cumsum(
            (1 + moves[:, first] + moves[:, second]) * self.multiplicities[:reach], axis=1
        )
        totals = np.maximum(self.total + moves @ self.pairs, 0)
        tolerated = np.sum(raised <= far * totals[:, None], axis=1)
        return self.scores[np.minimum(tolerated, len(first) - 1)]

    def rates(self, cuts: np.ndarray, far: float, weights: np.ndarray) -> np.ndarray:
        """The FAR of accepting from each of falling `cuts` up, `[R, cuts]`, best near `far`."""
        moves = (weights - 1) * self._shrinkage(far, np.cumsum(self.multiplicities))
        first, second = (
            accepted_by_person(self.scores, self.multiplicities, side, len(self.pairs), cuts)
            for side in self.people
        )
        accepted = np.cumsum(first.sum(axis=0) + moves @ (first + second), axis=1)
        return np.clip(accepted / np.maximum(self.total + moves @ self.pairs, 1)[:, None], 0, 1)

    def extended(self, scores: np.ndarray, people: np.ndarray, far: float) -> Impostors:
        """Down to well past `far`, with a uniform sample of all impostors for the lower ones."""
        upper = self.scores > self.scores[-1]
        lower = np.flatnonzero(scores <= self.scores[-1])
        lower = lower[np.argsort(-scores[lower], kind="stable")]
        each = (self.total - self.multiplicities[upper].sum()) / max(len(lower), 1)
        multiplicities = np.append(self.multiplicities[upper], np.full(len(lower), each))
        kept = np.searchsorted(np.cumsum(multiplicities), 4 * far * self.total + 32) + 1
        return Impostors(
            np.append(self.scores[upper], scores[lower])[:kept],
            multiplicities[:kept],
            np.hstack([self.people[:, upper], people[:, lower]])[:, :kept],
            self.pairs,
        )

    def _shrinkage(self, far: float, ranks: np.ndarray) -> float:
        accepted = ranks <= max(allowed_errors(far, self.total), 8, ranks[0])
        people, counts = np.sort(self.people[:, accepted], axis=0), self.multiplicities[accepted]
        by_person = np.bincount(people.ravel(), np.tile(counts, 2), len(self.pairs))
        by_person -= self.pairs * counts.sum() / self.total
        _, couples = np.unique(people[0] * len(self.pairs) + people[1], return_inverse=True)
        twice = np.sum(np.bincount(couples, counts) ** 2) / (by_person @ by_person + 1e-9)
        return max(1 - float(twice), 0.5) ** 0.5


class ImpostorCollector:
    """Keeps the highest of up to `most` scores that come in blocks."""

    def __init__(self, most: int, people: int):
        self._kept = int(_reach(max(FARS.values()), most))
        self._kept_for_curves = max(_SCORES_FOR_CURVES, self._kept)
        self._blocks: list[np.ndarray] = []
        self._scores: list[np.ndarray] = []
        self._people: list[np.ndarray] = []
        self._pairs = np.zeros(people, np.int64)
        self._floor = -np.inf

    @property
    def count(self) -> int:
        return int(self._pairs.sum()) // 2

    def add_table(
        self, scores: np.ndarray, counted: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> None:
        """The `counted` cells of `[rows, columns]` scores. The last two give each side's person."""
        self._add(scores[counted])
        row, column = np.nonzero(counted & (scores >= self._floor))
        self._keep(scores[row, column], np.array([rows[row], columns[column]], np.int32))
        np.add.at(self._pairs, rows, np.count_nonzero(counted, axis=1))
        np.add.at(self._pairs, columns, np.count_nonzero(counted, axis=0))

    def add_pairs(
        self,
        scores: np.ndarray,
        pairs: np.ndarray,
        same: np.ndarray,
        people: np.ndarray,
        uses: np.ndarray,
    ) -> None:
        """Scores of `[p, 2]` pairs. The last two give each template's person, and its pairs."""
        self._add(scores[~same])
        chosen = np.flatnonzero((scores >= self._floor) & ~same)
        self._keep(scores[chosen], people[pairs[chosen].T].astype(np.int32))
        np.add.at(self._pairs, people, uses)
        np.subtract.at(self._pairs, people[pairs[same]], 1)

    def highest(self) -> np.ndarray:
        """In no order, and enough for exact thresholds and the ROC curve."""
        return keep_highest(np.concatenate(self._blocks), self._kept_for_curves)

    def thinned(self) -> Impostors:
        scores, people = np.concatenate(self._scores), np.hstack(self._people)
        order = np.argsort(-scores)[: self._kept]
        places = [np.arange(min(_SCORES_PER_OCTAVE, len(order)))]
        for octave in range((len(order) // _SCORES_PER_OCTAVE).bit_length()):
            start = _SCORES_PER_OCTAVE << octave
            places.append(np.arange(start, min(2 * start, len(order)), 1 << octave))
        starts = np.concatenate(places)
        multiplicities = np.diff(starts, append=len(order))
        chosen = order[starts]
        return Impostors(scores[chosen], multiplicities, people[:, chosen].astype(int), self._pairs)

    def _add(self, scores: np.ndarray) -> None:
        self._blocks.append(keep_highest(scores, self._kept_for_curves))
        if len(scores) > self._kept:
            self._floor = max(self._floor, keep_highest(self._blocks[-1], self._kept).min())
        if sum(map(len, self._blocks)) > 2 * self._kept_for_curves:
            self._blocks = [self.highest()]

    def _keep(self, scores: np.ndarray, people: np.ndarray) -> None:
        self._scores.append(scores)
        self._people.append(people)
        if sum(map(len, self._scores)) > 2 * self._kept:
            scores, people = np.concatenate(self._scores), np.hstack(self._people)
            best = np.argpartition(scores, -self._kept)[-self._kept :]
            self._scores, self._people = [scores[best]], [people[:, best]]
            self._floor = scores[best].min()


def accepted_by_person(
    scores: np.ndarray, counts: np.ndarray, owners: np.ndarray, people: int, cuts: np.ndarray
) -> Any:
    """Sparse `[people, cuts]`: the `counts` of each person's scores that each cut first accepts."""
    from scipy.sparse import csr_array  # Training has no use for it.

    places = np.searchsorted(-cuts, -scores)
    return csr_array((counts, (owners, places)), (people, len(cuts) + 1), float)[:, :-1]


def _reach(far: float, total: int) -> float:
    """The rank that a resample's threshold seldom passes. Many pairs hold it closer."""
    expected = far * total
    return expected + min(3 * expected, 300 * np.sqrt(expected)) + 32
