"""What every detector returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

REACH = 0.35  # Of a window's side, from its middle.


@dataclass(frozen=True)
class Detections:
    """The faces of one picture, most confident first, in its pixels."""

    boxes: np.ndarray  # [n, 4]: left, top, right, bottom
    scores: np.ndarray  # [n]
    landmarks: np.ndarray  # [n, 5, 2]: x, y

    @classmethod
    def none(cls) -> Detections:
        return cls(np.zeros((0, 4)), np.zeros(0), np.zeros((0, 5, 2)))

    @classmethod
    def join(cls, parts: Sequence[Detections]) -> Detections:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def mapped(self, scale: Any, shift: Any = (0, 0)) -> Detections:
        """In other pixels: each (x, y) times `scale`, plus `shift`."""
        corners = self.boxes.reshape(-1, 2, 2) * scale + shift
        return Detections(corners.reshape(-1, 4), self.scores, self.landmarks * scale + shift)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Detections:
        return Detections(self.boxes[rows], self.scores[rows], self.landmarks[rows])


class Detector(Protocol):
    identity: dict[str, Any]  # The weights and settings, for fingerprints.
    certain: float  # A score that a face hardly reaches unless it is upright.

    def detect(self, frames: Sequence[np.ndarray]) -> list[Detections]:
        """The faces in uint8 RGB frames that all have one size."""

    def central_faces(self, windows: np.ndarray) -> Detections:
        """The best face of each of `[n, S, S, 3]` that is within `REACH`; its score may be 0."""


def padded_size(size: int) -> int:
    """The next of a few multiples of 32, so that pictures of many sizes share compilations."""
    step = max(64, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step
