"""Cues: extras that say how well a frame shows its face, from its place or from its crop."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from marn_jax.embedders.inner import INNER_EXTRAS
from marn_jax.errors import InputError, require_new_name
from marn_jax.faces.align import nose_offset, roll_of
from marn_jax.faces.blur import sharpness


class Observation(NamedTuple):
    """What the reader knows of a face. A dataset's own marks may leave some of it unknown."""

    height: float
    time: float = math.nan
    score: float = math.nan
    landmarks: np.ndarray | None = None  # [5, 2]


def _yaw(face: Observation) -> float:
    """The nose's distance from the midline, in heights: 0 frontal, about 0.14 in profile."""
    if face.landmarks is None:
        return math.nan
    points = face.landmarks @ [1, 1j]
    return nose_offset(points, roll_of(points)) / face.height


# Kept with the crops. A dataset has those that are known for all its frames.
READER_CUES: dict[str, Callable[[Observation], float]] = {
    "face_height": lambda face: face.height,
    "time": lambda face: face.time,
    "confidence": lambda face: face.score,
    "yaw": _yaw,
}
# Computed from the uint8 RGB crops when a method first needs them.
CROP_CUES: dict[str, Callable[[np.ndarray], Any]] = {"sharpness": sharpness}
BUILT_IN_CUES = frozenset([*READER_CUES, *CROP_CUES, *INNER_EXTRAS, "features"])


def register_cue(name: str, function: Callable[[np.ndarray], Any]) -> None:
    """Adds an extra: a number or a vector for each aligned uint8 RGB crop, `[H, W, 3]`."""
    require_new_name(name, BUILT_IN_CUES)
    CROP_CUES[name] = function


def reader_cues(face: Observation) -> dict[str, float]:
    return {name: float(cue(face)) for name, cue in READER_CUES.items()}


def crop_cue(name: str, crops: np.ndarray) -> np.ndarray:
    """`[n]` or `[n, k]`, of `[n, H, W, 3]` crops."""
    values = [np.asarray(CROP_CUES[name](crop.copy())) for crop in crops]
    if all(each.shape == values[0].shape and each.dtype.kind in "fiub" for each in values):
        stacked = np.array(values, np.float32)
        if stacked.ndim < 3 and stacked.size and np.isfinite(stacked).all():
            return stacked[:, 0] if stacked.shape[1:] == (1,) else stacked
    raise InputError(
        f"the cue {name} must give each crop a finite number, or a vector of one length"
    )
