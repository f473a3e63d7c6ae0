"""The YuNet face detector (Wu, Peng and Yu 2023), run through the ONNX importer."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.embedders.batches import BatchedNetwork
from marn_jax.embedders.onnx_graph import import_graph
from marn_jax.embedders.published import YUNET
from marn_jax.faces.detections import Detections, suppress

_STRIDES = (8, 16, 32)


class YuNet:
    def __init__(self, threshold: float = 0.6):
        self.identity = {"name": "yunet", "sha256": YUNET.sha256, "threshold": threshold}
        self._threshold = threshold
        self._graph = import_graph(YUNET.locate(), "float32")
        self._network = BatchedNetwork(self._candidates, self._graph.weights, 1, 1)

    def detect(self, frames: Sequence[np.ndarray]) -> list[Detections]:
        height, width = frames[0].shape[:2]
        padded = np.pad(np.stack(frames), ((0, 0), (0, -height % 32), (0, -width % 32), (0, 0)))
        found = []
        for candidates in zip(*self._network(padded), strict=True):
            faces = Detections(*candidates)
            faces = faces[faces.scores >= self._threshold]
            found.append(faces[suppress(faces.boxes, faces.scores, 0.3)])
        return found

    def _candidates(self, weights: dict[str, jax.Array], frames: jax.Array) -> list[jax.Array]:
        """A box, a score and landmarks for every cell of the three feature maps."""
        outputs = self._graph(weights, frames[..., ::-1].astype(jnp.float32))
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
