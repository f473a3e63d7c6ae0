"""The YuNet face detector (Wu, Peng and Yu 2023), run through the ONNX importer."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.boxes import suppress
from marn_jax.embedders.onnx_graph import Graph, import_graph
from marn_jax.embedders.published import YUNET
from marn_jax.faces.detections import REACH, Detections, padded_size
from marn_jax.kernels.batches import BatchedNetwork

_STRIDES = (8, 16, 32)
_LONGEST_SIDE = 1920
_LARGEST_FACE = 400  # Beyond about this many pixels YuNet misses a face or finds a part of it.


class YuNet:
    certain = 0.9

    def __init__(self, threshold: float = 0.6):
        self.identity = {"name": "yunet", "sha256": YUNET.sha256, "threshold": threshold}
        self._threshold = threshold
        self._network, self._windows = _networks(YUNET.locate())

    def detect(self, frames: Sequence[np.ndarray]) -> list[Detections]:
        """Large frames are also searched at smaller scales, where a close-up is small enough."""
        size = np.array(frames[0].shape[1::-1])
        scales = [min(1, _LONGEST_SIDE / size.max())]
        while size.min() * scales[-1] > _LARGEST_FACE:
            scales.append(scales[-1] / 3)
        levels = [
            self._search(frames, np.maximum(np.round(size * s), 1).astype(int)) for s in scales
        ]
        joined = map(Detections.join, zip(*levels, strict=True))
        return [faces[suppress(faces.boxes, faces.scores, 0.3)] for faces in joined]

    def central_faces(self, windows: np.ndarray) -> Detections:
        rows = self._windows(windows)
        return Detections(rows[:, 1:5], rows[:, 0], rows[:, 5:].reshape(-1, 5, 2))

    def _search(self, frames: Sequence[np.ndarray], size: np.ndarray) -> list[Detections]:
        """The candidates found at a (width, height), in the frames' own pixels."""
        width, height = size.tolist()
        canvases = np.zeros((len(frames), padded_size(height), padded_size(width), 3), np.uint8)
        for canvas, frame in zip(canvases, frames, strict=True):
            canvas[:height, :width] = cv2.resize(
                frame, (width, height), interpolation=cv2.INTER_AREA
            )
        every = (Detections(*each) for each in zip(*self._network(canvases), strict=True))
        scale = (frames[0].shape[1::-1] / size).astype(np.float32)
        return [
            faces[faces.scores >= self._threshold].mapped(scale, np.float32(0)) for faces in every
        ]


@cache
def _networks(path: Path) -> tuple[BatchedNetwork, BatchedNetwork]:
    """For whole frames and for windows. Detectors share them, as each shape is slow to trace."""
    graph = import_graph(path, "float32")
    return (
        BatchedNetwork(partial(_candidates, graph), graph.weights, (1, 1), (1, 1)),
        BatchedNetwork(partial(_central, graph), graph.weights, cpu=(4, 1), accelerator=(16, 16)),
    )


def _candidates(graph: Graph, weights: dict[str, jax.Array], frames: jax.Array) -> list[jax.Array]:
    """A box, a score and landmarks for every cell of the three feature maps."""
    outputs = graph(weights, frames[..., ::-1].astype(jnp.float32))
    levels = []
    for stride in _STRIDES:
        rows, columns = np.indices((frames.shape[1] // stride, frames.shape[2] // stride))
        cells = np.stack([columns.ravel(), rows.ravel()], axis=-1).astype(np.float32)
        box, points = outputs[f"bbox_{stride}"], outputs[f"kps_{stride}"]
        centres, halves = cells + box[..., :2], jnp.exp(box[..., 2:]) / 2
        levels.append(
            (
                stride * jnp.concatenate([centres - halves, centres + halves], axis=-1),
                jnp.sqrt(outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"])[..., 0],
                stride * (cells[:, None] + points.reshape(len(frames), -1, 5, 2)),
            )
        )
    return [jnp.concatenate(parts, axis=1) for parts in zip(*levels, strict=True)]


def _central(graph: Graph, weights: dict[str, jax.Array], windows: jax.Array) -> jax.Array:
    """`[n, 15]`: a score, a box and landmarks. The cells that see the best face vote."""
    boxes, scores, landmarks = _candidates(graph, weights, windows)
    centres, side = (boxes[..., :2] + boxes[..., 2:]) / 2, windows.shape[1]
    scores *= jnp.linalg.norm(centres - side / 2, axis=-1) < REACH * side
    best = jnp.take_along_axis(boxes, scores.argmax(axis=1)[:, None, None], axis=1)
    agree = jnp.abs(boxes - best).max(axis=-1) <= 0.25 * (best[..., 3] - best[..., 1])
    votes = jax.nn.softmax(20 * scores, where=agree)
    values = jnp.concatenate([boxes, landmarks.reshape(*scores.shape, 10)], axis=-1)
    return jnp.column_stack([scores.max(axis=1), (votes[..., None] * values).sum(axis=1)])
