"""Parts a track where its face becomes another person's: at a cut, or across a dissolve.

The thresholds are cosines of SFace. The less the picture has changed, the less they must be.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from marn_jax.faces.appearance import jump
from marn_jax.faces.tracks import JUMP, Sample, Track
from marn_jax.features.templates import unit_rows

SHARP, SOFT, BLURRED = 0.62, 0.43, 0.38  # `Appearance.detail`.
# For sharp faces and for blurred ones, where the picture has changed outright.
_SAME_ACROSS_A_CUT, _SAME_WITHIN_A_SHOT = (0.42, 0.47), (0.45, 0.25)
_LONE = 0.15  # How much more a single sample must differ. It may be a hand over the face.
_OUTRIGHT = 22  # A `jump`.
_PURE = 0.7  # A sample is a blend if it leans to its person less than this, against the purest.


def by_detail(values: tuple[float, float], detail: float | np.ndarray) -> np.ndarray:
    """Between the value for a sharp face and that for a blurred one."""
    return np.interp(detail, (BLURRED, SHARP), values[::-1])


def parts_of(track: Track) -> Iterator[tuple[slice, Sequence[Sample]]]:
    """The rows of `track.faces` and the samples of each part. A blend goes to neither side."""
    faces, samples = track.faces, track.samples
    rows = [*(sample.row for sample in samples), len(faces)]
    details = faces["detail"][rows[:-1]]
    cuts = [0]
    for at in range(1, len(samples)):
        if _is_cut(samples[max(at - 3, cuts[-1]) : at], samples[at], details[at]):
            cuts.append(at)
    # The first sample, the one past the last, and whether a dissolve follows.
    waiting = [(start, stop, False) for start, stop in pairwise([*cuts, len(samples)])]
    while waiting:
        start, stop, fades = waiting.pop()
        places = [at for at in range(start, stop) if samples[at].is_witness]
        if change := _dissolve([samples[at] for at in places], details[places]):
            last, first = (places[each] for each in change)
            waiting += [(first, stop, fades), (start, last + 1, True)]
            continue
        end = rows[stop]
        if fades:  # It ends with the last face that is much like its last sample.
            alike = np.flatnonzero(faces["change"][rows[stop - 1] : end] < 0.04)
            end = rows[stop - 1] + int(alike.max(initial=0)) + 1
        yield slice(rows[start], end), samples[start:stop]


def _is_another(cosine: float, jumped: float, needed: np.ndarray) -> bool:
    return bool(cosine < np.interp(jumped, (10, _OUTRIGHT), (0.1, float(needed))))


def _is_cut(before: Sequence[Sample], after: Sample, detail: float) -> bool:
    if after.jump < JUMP:
        return False
    known = unit_rows(np.stack([before[-1].embedding, sum(each.embedding for each in before)]))
    cosine = (known @ unit_rows(after.embedding)).max()
    return _is_another(cosine, after.jump, by_detail(_SAME_ACROSS_A_CUT, detail))


def _dissolve(samples: Sequence[Sample], details: np.ndarray) -> tuple[int, int] | None:
    """The last sample of one person and the first of the next, if the samples show two.

    The two are found by 2-means, starting from the sample that is least like the rest.
    """
    if len(samples) < 2:
        return None
    units = unit_rows(np.stack([sample.embedding for sample in samples]))
    odd = units[(units @ units.sum(axis=0)).argmin()]
    centres = np.stack([odd, units[(units @ odd).argmin()]])
    for _ in range(3):
        sides = (units @ centres.T).argmax(axis=1)
        centres = unit_rows(np.eye(2)[sides].T @ units)
    if not np.ptp(sides):
        return None
    # Blends lie between the two, and would pull them together.
    leaning = np.abs(units @ (centres[0] - centres[1]))
    groups = [
        np.flatnonzero((sides == side) & (leaning >= _PURE * leaning[sides == side].max()))
        for side in (0, 1)
    ]
    first, second = (unit_rows(units[group].sum(axis=0)) for group in groups)
    heads = (np.mean([samples[at].head for at in group.tolist()], axis=0) for group in groups)
    needed = by_detail(_SAME_WITHIN_A_SHOT, min(np.median(details[group]) for group in groups))
    needed -= _LONE if min(map(len, groups)) == 1 else 0
    if not _is_another(first @ second, jump(*heads), needed):
        return None
    pure = np.sort(np.concatenate(groups))
    turns = np.flatnonzero(np.diff(sides[pure]))
    turn = turns[len(turns) // 2]  # Halving keeps the work near n log n.
    return int(pure[turn]), int(pure[turn + 1])
