"""The MTCNN cascade (Zhang, Zhang, Li and Qiao 2016), with facenet-pytorch's rounding.

The networks run on arrays of a few fixed shapes. All that depends on how many faces there are
happens in NumPy, so nothing is compiled for a frame or a face count.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from marn_jax.boxes import suppress
from marn_jax.faces.detections import REACH, Detections, padded_size
from marn_jax.faces.mtcnn_networks import find_weights, forward, load_weights
from marn_jax.files import file_sha256
from marn_jax.kernels.batches import BatchedNetwork

_SMALLEST_FACE = 20
_PYRAMID_FACTOR = 0.709
_WINDOW = 12


class Mtcnn:
    certain = 0.9995

    def __init__(self, folder: Path, threshold: float = 0.7):
        # A benchmark that wants weak detections needs them to pass the earlier stages too.
        self._thresholds = (0.6, min(0.7, max(threshold, 0.3)), threshold)
        paths = {name: find_weights(folder, name) for name in ("pnet", "rnet", "onet")}
        hashes = [file_sha256(path) for path in paths.values()]
        self.identity = {"name": "mtcnn", "sha256": hashes, "threshold": threshold}
        self._pnet, self._rnet, self._onet = (
            BatchedNetwork(partial(forward, name), load_weights(paths[name], name), sizes, sizes)
            for name, sizes in (("pnet", (1, 1)), ("rnet", (32, 32)), ("onet", (4, 4)))
        )

    def detect(self, frames: Sequence[np.ndarray]) -> list[Detections]:
        if min(frames[0].shape[:2]) < _SMALLEST_FACE:
            return [Detections.none() for _ in frames]
        # Sums wrap around in 32 bits on huge pictures, and their differences wrap back.
        integrals = [cv2.integral(frame).view(np.uint32) for frame in frames]
        boxes = self._propose(integrals)
        boxes = [self._refine(*each) for each in _on_crops(self._rnet, 24, integrals, boxes)]
        return [self._finish(*each) for each in _on_crops(self._onet, 48, integrals, boxes)]

    def central_faces(self, windows: np.ndarray) -> Detections:
        side, best = windows.shape[1], []
        nobody = Detections(np.array([[0, 0, side, side]]), np.zeros(1), np.zeros((1, 5, 2)))
        for faces in self.detect(list(windows)):
            centres = (faces.boxes[:, :2] + faces.boxes[:, 2:]) / 2
            near = faces[np.linalg.norm(centres - side / 2, axis=1) < REACH * side]
            best.append(near[:1] if len(near) else nobody)
        return Detections.join(best)

    def _propose(self, integrals: list[np.ndarray]) -> list[np.ndarray]:
        """P-Net reads all the levels of a frame's pyramid at once, packed on one canvas."""
        height, width = (side - 1 for side in integrals[0].shape[:2])
        levels, size = _pyramid(height, width)
        canvases = np.full((len(integrals), *size, 3), np.nan, np.float32)
        for canvas, integral in zip(canvases, integrals, strict=True):
            for _, top, left, rows, columns in levels:
                canvas[top : top + rows, left : left + columns] = _shrink(integral, rows, columns)
        proposals = []
        for scores, offsets in zip(*self._pnet(canvases), strict=True):
            found = []
            for scale, top, left, rows, columns in levels:
                cells = np.s_[
                    top // 2 : (top + rows - 9) // 2, left // 2 : (left + columns - 9) // 2
                ]
                y, x = np.nonzero(scores[cells] >= self._thresholds[0])
                corners = np.stack([2 * x + 1, 2 * y + 1, 2 * x + _WINDOW, 2 * y + _WINDOW], axis=1)
                level = np.column_stack(
                    [np.floor(corners / scale), scores[cells][y, x], offsets[cells][y, x]]
                )
                found.append(level[suppress(level[:, :4], level[:, 4], 0.5)])
            every = np.concatenate(found)
            every = every[suppress(every[:, :4], every[:, 4], 0.7)]
            proposals.append(_square(_moved(every[:, :4], every[:, 5:], margin=0)))
        return proposals

    def _refine(self, boxes: np.ndarray, scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        kept = np.flatnonzero(scores > self._thresholds[1])
        kept = kept[suppress(boxes[kept], scores[kept], 0.7)]
        return _square(_moved(boxes[kept], offsets[kept]))

    def _finish(
        self, boxes: np.ndarray, scores: np.ndarray, offsets: np.ndarray, points: np.ndarray
    ) -> Detections:
        sides = boxes[:, None, 2:] - boxes[:, None, :2] + 1
        landmarks = boxes[:, None, :2] - 1 + sides * points.reshape(-1, 2, 5).swapaxes(1, 2)
        faces = Detections(_moved(boxes, offsets), scores, landmarks)[scores > self._thresholds[2]]
        return faces[
            suppress(faces.boxes + np.array([0, 0, 1, 1]), faces.scores, 0.7, over_smaller=True)
        ]


class _Level(NamedTuple):
    scale: float
    top: int
    left: int
    rows: int
    columns: int


@lru_cache(maxsize=64)
def _pyramid(height: int, width: int) -> tuple[list[_Level], tuple[int, int]]:
    """Each level's place on shelves, at even offsets with a gap between, and the canvas's size."""
    scale = _WINDOW / _SMALLEST_FACE
    full_width = padded_size(int(width * scale) + 3)
    levels, bottom = [], 0
    shelves: dict[int, int] = {}  # top -> first free column
    while min(height, width) * scale >= _WINDOW:
        rows, columns = int(height * scale + 1), int(width * scale + 1)
        top = next((top for top, free in shelves.items() if free + columns < full_width), bottom)
        levels.append(_Level(scale, top, shelves.get(top, 0), rows, columns))
        shelves[top] = shelves.get(top, 0) + columns // 2 * 2 + 2
        bottom = max(bottom, top + rows // 2 * 2 + 2)
        scale *= _PYRAMID_FACTOR
    return levels, (padded_size(bottom), full_width)


def _bins(
    low: np.ndarray | int, high: np.ndarray | int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `count` output pixels starts and stops reading, as in adaptive pooling."""
    edges = np.arange(count + 1) * (high - low)
    return low + edges[..., :-1] // count, low - (-edges[..., 1:] // count)


def _scaled(sums: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return sums.view(np.int32).astype(np.float32) * (1 / (128 * pixels)).astype(np.float32)[
        ..., None
    ] - np.float32(127.5 / 128)


def _shrink(integral: np.ndarray, rows: int, columns: int) -> np.ndarray:
    top, bottom = _bins(0, integral.shape[0] - 1, rows)
    left, right = _bins(0, integral.shape[1] - 1, columns)
    strips = integral.take(bottom, 0) - integral.take(top, 0)
    return _scaled(
        strips.take(right, 1) - strips.take(left, 1), np.outer(bottom - top, right - left)
    )


def _crop(integral: np.ndarray, boxes: np.ndarray, size: int) -> np.ndarray:
    """`[n, size, size, 3]`: the part of each whole-pixel box, resized by area."""
    left, right = (edge[:, None] for edge in _bins(boxes[:, :1], boxes[:, 2:3], size))
    top, bottom = (edge[..., None] for edge in _bins(boxes[:, 1:2], boxes[:, 3:], size))
    flat, width = integral.reshape(-1, 3), integral.shape[1]
    upper, lower = (
        flat.take(y * width + right, 0) - flat.take(y * width + left, 0) for y in (top, bottom)
    )
    return _scaled(lower - upper, (bottom - top) * (right - left))


def _on_crops(
    network: BatchedNetwork, size: int, integrals: list[np.ndarray], boxes: list[np.ndarray]
) -> list[tuple[np.ndarray, ...]]:
    """Runs all frames' boxes through a network together; gives each its boxes and outputs."""
    kept, crops = [], []
    for integral, own in zip(integrals, boxes, strict=True):
        limit = np.tile(integral.shape[1::-1], 2) - 1
        inside = np.clip(own.astype(int) - [1, 1, 0, 0], 0, limit)  # The boxes count from 1.
        visible = (inside[:, 2:] > inside[:, :2]).all(axis=1)
        kept.append(own[visible])
        crops.append(_crop(integral, inside[visible], size))
    ends = np.cumsum([len(own) for own in kept])[:-1]
    outputs = [np.split(output, ends) for output in network(np.concatenate(crops))]
    return list(zip(kept, *outputs, strict=True))


def _moved(boxes: np.ndarray, offsets: np.ndarray, margin: int = 1) -> np.ndarray:
    return boxes + offsets * np.tile(boxes[:, 2:] - boxes[:, :2] + margin, 2)


def _square(boxes: np.ndarray) -> np.ndarray:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    halves = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True) / 2
    return np.hstack([centres - halves, centres + halves])
