"""A frozen face network together with the preprocessing that its weights expect."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.embedders.batches import BatchedNetwork
from marn_jax.embedders.convolution import resolve_precision
from marn_jax.embedders.onnx_graph import MICRO_BATCH, import_graph
from marn_jax.embedders.published import SFACE
from marn_jax.errors import InputError, require_choice
from marn_jax.files import file_sha256


@dataclass(frozen=True)
class Preprocessing:
    """The network sees `(pixel - offset) / scale`, in `colours` order, of an aligned crop."""

    colours: str
    offset: float
    scale: float
    height: int = 112
    width: int = 112


PRESETS = {
    "sface": Preprocessing("RGB", 0.0, 1.0),  # Its graph does its own scaling.
    "insightface": Preprocessing("RGB", 127.5, 127.5),
    "adaface": Preprocessing("BGR", 127.5, 127.5),
    "cvlface": Preprocessing("RGB", 127.5, 127.5),
    "sphereface": Preprocessing("BGR", 127.5, 128.0, width=96),
}


class Embedder:
    """Turns aligned crops into raw embeddings."""

    def __init__(self, name: str, path: Path, preprocessing: Preprocessing, precision: str):
        self.crop_size = (preprocessing.height, preprocessing.width)
        self.identity: dict[str, Any] = {
            "name": name,
            "sha256": file_sha256(path),
            "preprocessing": asdict(preprocessing),
            "precision": precision,
        }
        graph = import_graph(path, precision)
        if all(graph.input_size) and graph.input_size != self.crop_size:
            raise InputError(
                f"{path} takes crops of {graph.input_size}, but its preset gives "
                f"{self.crop_size}; choose the preset that the weights were trained with"
            )

        def forward(weights: dict[str, jax.Array], crops: jax.Array) -> jax.Array:
            pixels = (crops.astype(jnp.float32) - preprocessing.offset) / preprocessing.scale
            pixels = pixels[..., ::-1] if preprocessing.colours == "BGR" else pixels
            return graph(weights, pixels)[graph.outputs[0]].reshape(len(crops), -1)

        batches = (16, MICRO_BATCH) if jax.default_backend() == "cpu" else (256, 16)
        self._network = BatchedNetwork(forward, graph.weights, *batches)

    @property
    def dimension(self) -> int:
        return self.embed(np.zeros((0, *self.crop_size, 3), np.uint8)).shape[1]

    def embed(self, crops: np.ndarray) -> np.ndarray:
        """uint8 RGB `[n, H, W, 3]` to raw float32 `[n, D]`."""
        crops = np.asarray(crops)
        if crops.dtype != np.uint8 or crops.shape[1:] != (*self.crop_size, 3):
            height, width = self.crop_size
            raise InputError(
                f"crops must be aligned uint8 RGB of shape [n, {height}, {width}, 3], "
                f"not {crops.dtype} of shape {list(crops.shape)}"
            )
        return self._network(crops)

    def embed_stream(self, crops: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Embeds crops as they come, a block at a time, so that memory stays flat."""
        remaining = iter(crops)
        while block := list(islice(remaining, self._network.appetite)):
            yield self.embed(np.stack(block))


def load_embedder(
    model: str | Path = "sface", preset: str | None = None, precision: str = "auto"
) -> Embedder:
    """Loads SFace, or an ONNX file with the named preprocessing, which is never guessed."""
    if model == "sface":
        if preset not in (None, "sface"):
            raise InputError(f"sface brings its own preprocessing; drop the preset {preset!r}")
        return Embedder("sface", SFACE.locate(), PRESETS["sface"], resolve_precision(precision))
    path = Path(model).expanduser()
    if not path.is_file():
        raise InputError(f"no embedder at {path}; give 'sface' or the path of an ONNX file")
    if preset is None:
        raise InputError(f"{path} needs a preset for its preprocessing: {', '.join(PRESETS)}")
    require_choice("preset", preset, PRESETS)
    return Embedder(path.stem, path, PRESETS[preset], resolve_precision(precision))
