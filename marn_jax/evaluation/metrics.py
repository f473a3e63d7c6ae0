"""Recognition metrics. Rates run from 0 to 1, and a tie never counts in the method's favour.

A score of minus infinity stands for a comparison that could not be made: it is never accepted.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marn_jax.errors import InputError


def tar_at_far(genuine: ArrayLike, impostor: ArrayLike, far: ArrayLike) -> Any:
    """The best true accept rate whose false accept rate is at most `far` (one rate, or several)."""
    genuine, impostor = _scores(genuine, "genuine").ravel(), _scores(impostor, "impostor").ravel()
    return fraction_above(genuine, threshold_at(impostor, far))


def roc(genuine: ArrayLike, impostor: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """False and true accept rates at every distinct threshold, from (0, 0) to (1, 1)."""
    genuine, impostor = _scores(genuine, "genuine").ravel(), _scores(impostor, "impostor").ravel()
    thresholds = np.append(np.unique(np.concatenate([genuine, impostor]))[::-1], -np.inf)
    return fraction_above(impostor, thresholds), fraction_above(genuine, thresholds)


def eer(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """The equal error rate: where the ROC's points, joined by straight lines, have FAR = FRR.

    If too many genuine scores are minus infinity for the two rates to meet, it is their fraction.
    """
    counter = ErrorCounter(_scores(genuine, "genuine").ravel())
    counter.add(_scores(impostor, "impostor").ravel())
    return counter.eer()


def cmc(scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike) -> np.ndarray:
    """The share of mated probes found within rank 1, 2, ... of `[probes, gallery]` scores."""
    found = search(scores, probe_subjects, gallery_subjects)
    if not found.mated.any():
        raise InputError("no probe has a mate in the gallery; check the subjects")
    return fraction_within(found.ranks[found.mated], np.arange(1, np.size(gallery_subjects) + 1))


def tpir_at_fpir(
    scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike, fpir: ArrayLike
) -> Any:
    """The best true positive identification rate whose false positive rate is at most `fpir`.

    A mated probe counts if its mate is at rank 1 and above the threshold, which the best scores
    of the probes with no mate set. `scores` is `[probes, gallery]`.
    """
    found = search(scores, probe_subjects, gallery_subjects)
    if found.mated.all() or not found.mated.any():
        raise InputError("TPIR needs probes with a mate in the gallery, and probes without one")
    return tar_at_far(found.hit_scores[found.mated], found.best_other[~found.mated], fpir)


def ten_fold_accuracy(
    scores: ArrayLike, same: ArrayLike, folds: ArrayLike | None = None
) -> np.ndarray:
    """Each fold's accuracy, at the threshold that is best on the other folds.

    `same` holds true and false, 1 and 0, or 1 and -1, as numbers or as text. Without `folds`, the
    pairs form ten consecutive folds.
    """
    scores = _scores(scores, "scores")
    folds = np.arange(len(scores)) * 10 // len(scores) if folds is None else np.asarray(folds)
    correct = held_out_decisions(scores, _labels(same), folds)
    return np.array([correct[folds == fold].mean() for fold in np.unique(folds)])


def held_out_decisions(scores: np.ndarray, same: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Whether each pair is decided rightly by the other folds' best threshold."""
    if not scores.shape == same.shape == folds.shape or len(np.unique(folds)) < 2:
        raise InputError("give each score one label and one fold, with at least two folds")
    correct = np.empty(len(scores), bool)
    for fold in np.unique(folds):
        held = folds == fold
        values, places = np.unique(scores[~held].astype(np.float64), return_inverse=True)
        # Rejecting up to a value gains its impostors and loses its genuine pairs.
        gains = np.cumsum(np.bincount(places, np.where(same[~held], -1, 1)))
        cuts = np.concatenate([[-np.inf], (values[:-1] + values[1:]) / 2, [np.inf]])
        threshold = cuts[np.argmax(np.append(0, gains))]
        rejected = (scores[held] < threshold) | np.isneginf(scores[held])
        correct[held] = np.where(same[held], scores[held] > threshold, rejected)
    return correct


class ErrorCounter:
    """The exact EER of impostor scores that come in blocks, none of which is kept.

    The ROC turns only at genuine scores, so it is enough to count the impostors that pass each.
    """

    def __init__(self, genuine: np.ndarray):
        # Minus infinity is always a level, whose accepts are those of the lowest threshold.
        self._levels = np.unique(np.append(genuine, genuine.dtype.type(-np.inf)))
        self._rejected = self._below(genuine) / len(genuine)
        self._impostors_below, self._impostors = np.zeros(2 * len(self._levels), np.int64), 0

    def add(self, impostor: np.ndarray) -> None:
        self._impostors_below += self._below(impostor)
        self._impostors += len(impostor)

    def eer(self) -> float:
        far = (self._impostors - self._impostors_below) / self._impostors
        return float(equal_error(far[:0:-1], self._rejected[:0:-1]))

    def _below(self, scores: np.ndarray) -> np.ndarray:
        """How many lie under the first level, how many at most at it, and so on."""
        ordered = np.sort(scores)
        sides = [ordered.searchsorted(self._levels), ordered.searchsorted(self._levels, "right")]
        return np.stack(sides, axis=1).ravel()


def equal_error(far: np.ndarray, frr: np.ndarray) -> np.ndarray:
    """Where `[..., points]` rates at falling thresholds first meet; else the last FRR."""
    start = np.zeros((*far.shape[:-1], 1))  # Accepting nothing.
    far, frr = np.concatenate([start, far], -1), np.concatenate([start + 1, frr], -1)
    met = far >= frr
    around = np.clip(met.argmax(-1), 1, met.shape[-1] - 1)[..., None] + np.array([-1, 0])
    gaps, rates = (np.take_along_axis(each, around, -1) for each in (np.abs(frr - far), frr))
    between = np.vecdot(rates, gaps[..., ::-1]) / gaps.sum(-1)
    return np.where(met.any(-1), between, frr[..., -1])


class Search(NamedTuple):
    """What each probe found in a gallery."""

    mated: np.ndarray
    ranks: np.ndarray  # Of its best mate, behind every tie; infinite if there is none to find.
    mate_scores: np.ndarray
    best_other: np.ndarray

    @property
    def hit_scores(self) -> np.ndarray:
        return np.where(self.ranks == 1, self.mate_scores, -np.inf)


def search(scores: ArrayLike, probe_subjects: ArrayLike, gallery_subjects: ArrayLike) -> Search:
    scores = _scores(scores, "scores")
    mates = np.asarray(probe_subjects)[..., None] == np.asarray(gallery_subjects)
    if scores.ndim != 2 or scores.shape != mates.shape:
        raise InputError(
            f"scores must have shape [probes, gallery], {list(mates.shape)}, "
            f"not {list(scores.shape)}"
        )
    mate_scores = scores.max(axis=1, where=mates, initial=-np.inf)
    ahead = np.count_nonzero((scores >= mate_scores[:, None]) & ~mates, axis=1)
    ranks = np.where(np.isneginf(mate_scores), np.inf, 1 + ahead)
    return Search(
        mates.any(axis=1), ranks, mate_scores, scores.max(axis=1, where=~mates, initial=-np.inf)
    )


def threshold_at(
    impostor: np.ndarray, rate: ArrayLike, total: int | None = None, spare: int = 0
) -> np.ndarray:
    """The lowest threshold that at most `rate` of the impostor scores lie above.

    `impostor` may hold only the highest of `total` scores, if it reaches down to that rate.
    With `spare`, that many fewer errors are allowed, as some public evaluators have it.
    """
    allowed = allowed_errors(rate, total or len(impostor), spare)
    highest = np.sort(keep_highest(impostor, allowed.max() + 1))[::-1]
    return np.append(highest, np.float64(-np.inf))[np.minimum(allowed, len(highest))]


def allowed_errors(rate: ArrayLike, total: ArrayLike, spare: int = 0) -> np.ndarray:
    rate = np.asarray(rate, np.float64)
    if not np.all((rate >= 0) & (rate <= 1)):
        raise InputError(f"a false rate must be from 0 to 1, not {rate}; 1% is 0.01")
    return np.maximum(
        np.floor(rate * total + 1e-9).astype(int) - spare, 0
    )  # 0.29 * 100 is just under 29.


def keep_highest(scores: np.ndarray, count: int) -> np.ndarray:
    return scores if count >= len(scores) else np.partition(scores, -count)[-count:]


def fraction_above(scores: np.ndarray, thresholds: ArrayLike) -> Any:
    return (len(scores) - np.searchsorted(np.sort(scores), thresholds, "right")) / len(scores)


def fraction_within(ranks: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(ranks), limits, "right") / len(ranks)


def _labels(same: ArrayLike) -> np.ndarray:
    distinct, places = np.unique(np.asarray(same).astype(str), return_inverse=True)
    spelt = [label.strip().lower().removesuffix(".0").lstrip("+") for label in distinct.tolist()]
    if sorted(set(spelt)) not in (["false", "true"], ["0", "1"], ["-1", "1"]):
        raise InputError(
            "same must hold both true and false, 1 and 0, or 1 and -1, and nothing else; "
            f"it has {', '.join(map(repr, distinct[:4].tolist()))}"
        )
    return np.isin(spelt, ("true", "1"))[places]


def _scores(values: ArrayLike, name: str) -> np.ndarray:
    scores = np.asarray(values)
    scores = scores if scores.dtype.kind == "f" else scores.astype(np.float64)
    if not scores.size or np.isnan(scores.min()):
        raise InputError(f"{name} must hold at least one score, and no NaN")
    return scores
