"""Detectors by name, and the batches in which they take whole frames."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.errors import require_choice
from marn_jax.faces.detections import Detector
from marn_jax.faces.mtcnn import Mtcnn
from marn_jax.faces.yunet import YuNet

_PIXELS_PER_BATCH = 1 << 21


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
        for batch in batched(alike, int(np.clip(_PIXELS_PER_BATCH // (height * width), 2, 16))):
            numbers, pictures = zip(*batch, strict=True)
            yield numbers, pictures
