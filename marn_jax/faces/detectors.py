"""Detectors by name, and the ways of using any of them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.boxes import overlaps
from marn_jax.errors import require_choice
from marn_jax.faces.align import cut_box
from marn_jax.faces.detections import Detections, Detector
from marn_jax.faces.mtcnn import Mtcnn
from marn_jax.faces.yunet import YuNet

_PIXELS_A_BATCH = 1 << 21
_CLOSE_UP = 128  # The side of the picture in which a given box is searched.


def load_detector(name: str, threshold: float | None = None) -> Detector:
    """Takes yunet, mtcnn (with weights in `MARN_MODELS`) or mtcnn=FOLDER."""
    kind, _, folder = name.partition("=")
    require_choice("detector", kind, ("yunet", "mtcnn"))
    options = {} if threshold is None else {"threshold": threshold}
    if kind == "yunet":
        return YuNet(**options)
    return Mtcnn(Path(folder or os.environ.get("MARN_MODELS", ".")).expanduser(), **options)


def in_batches(
    frames: Iterable[tuple[Any, np.ndarray]],
) -> Iterator[tuple[Sequence[Any], Sequence[np.ndarray]]]:
    """Numbered frames in batches of one size, which hold a bounded number of pixels."""
    for (height, width), alike in groupby(frames, key=lambda numbered: numbered[1].shape[:2]):
        while batch := list(
            islice(alike, int(np.clip(_PIXELS_A_BATCH // (height * width), 2, 16)))
        ):
            numbers, pictures = zip(*batch, strict=True)
            yield numbers, pictures


def detect_inside(
    detector: Detector, frames: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
) -> list[Detections]:
    """The one face in each frame's given box, or none where the detector sees none there.

    The box is shown with a margin and at a size that detectors like, however small it was.
    """
    if not len(frames):
        return []
    given = np.array(boxes, float)
    centres, sides = (
        (given[:, :2] + given[:, 2:]) / 2,
        1.6 * (given[:, 2:] - given[:, :2]).max(axis=1, keepdims=True),
    )
    regions = np.hstack([centres - sides / 2, centres + sides / 2])
    close_ups = [
        cut_box(frame, region, (_CLOSE_UP,) * 2)
        for frame, region in zip(frames, regions, strict=True)
    ]
    found = []
    for faces, box, region, side in zip(
        detector.detect(close_ups), given, regions, sides, strict=True
    ):
        faces = faces.mapped(side / _CLOSE_UP, region[:2])
        best = np.argsort(-overlaps(box[None], faces.boxes)[0])[:1]
        found.append(
            faces[best[overlaps(box[None], faces.boxes[best], over_smaller=True)[0] > 0.5]]
        )
    return found
