"""What every detector returns, and the geometry of boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True)
class Detections:
    """The faces of one picture, most confident first, in its pixels."""

    boxes: np.ndarray  # [n, 4]: left, top, right, bottom
    scores: np.ndarray  # [n]
    landmarks: np.ndarray  # [n, 5, 2]: x, y

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.landmarks[rows])


class Detector(Protocol):
    identity: dict[str, Any]  # The weights and settings, for fingerprints.

    def detect(self, frames: Sequence[np.ndarray]) -> list[Detections]:
        """The faces in uint8 RGB frames that all have one size."""


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.prod(boxes[..., 2:] - boxes[..., :2], axis=-1)


def overlaps(first: np.ndarray, second: np.ndarray, over_smaller: bool = False) -> np.ndarray:
    """Intersection over union (or over the smaller box) of `[n, 4]` and `[m, 4]`: `[n, m]`."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    shared = np.prod(np.maximum(high - low, 0), axis=-1)
    a, b = areas(first)[:, None], areas(second)[None]
    return shared / np.maximum(np.minimum(a, b) if over_smaller else a + b - shared, 1e-9)


def suppress(
    boxes: np.ndarray, scores: np.ndarray, overlap: float, over_smaller: bool = False
) -> np.ndarray:
    """Greedy non-maximum suppression: the indices kept, best first."""
    waiting, kept = np.argsort(-scores, kind="stable"), []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        waiting = waiting[overlaps(boxes[[best]], boxes[waiting], over_smaller)[0] <= overlap]
    return np.array(kept, dtype=int)
