"""A frozen face network together with the preprocessing that its weights expect."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from marn_jax.embedders.inner import Moments, inner_extras
from marn_jax.embedders.preprocessing import PRESETS, Preprocessing, preset_named
from marn_jax.embedders.published import SFACE
from marn_jax.errors import InputError
from marn_jax.files import file_sha256, fingerprint
from marn_jax.hub import download, download_beside
from marn_jax.kernels.batches import BatchedNetwork
from marn_jax.kernels.convolution import resolve_precision
from marn_jax.prefetch import blocks_ahead
from marn_jax.seen import Seen

if TYPE_CHECKING:
    from marn_jax.embedders.backbone import Backbone

Forward = Callable[[Any, jax.Array], tuple[jax.Array, Moments]]  # Of weights and scaled pixels.


class Embedder:
    """Turns aligned crops into raw embeddings. The network is built when it is first used."""

    def __init__(
        self,
        build: Callable[[], tuple[Forward, Any]],
        preprocessing: Preprocessing,
        identity: dict[str, Any],
        seen: Seen | None = None,
    ):
        self._build, self._preprocessing, self.seen = cache(build), preprocessing, seen
        self.crop_size = (preprocessing.height, preprocessing.width)
        self.identity = identity | {"preprocessing": preprocessing.to_json()}

    @classmethod
    def of_backbone(cls, backbone: Backbone, identity: dict[str, Any]) -> Embedder:
        precision = identity["precision"]

        def forward(weights: Any, pixels: jax.Array) -> tuple[jax.Array, Moments]:
            module = backbone.module(precision)
            embeddings, sown = module.apply(weights, pixels, mutable="intermediates")
            return embeddings, sown["intermediates"]["moments"]

        def build() -> tuple[Forward, Any]:
            return forward, backbone.lowered(precision)

        return cls(build, backbone.preprocessing, identity | backbone.about, backbone.seen)

    def embed(self, crops: np.ndarray) -> np.ndarray:
        """uint8 RGB `[n, H, W, 3]` to raw float32 `[n, D]`."""
        return self.describe(crops)["features"]

    def describe(self, crops: np.ndarray, inner: bool = False) -> dict[str, np.ndarray]:
        """The embeddings as "features" and, with `inner`, the extras of the inner layers."""
        crops, network = np.asarray(crops), self._with_inner if inner else self._network
        if crops.dtype != np.uint8 or crops.shape[1:] != (*self.crop_size, 3):
            height, width = self.crop_size
            raise InputError(
                f"crops must be aligned uint8 RGB of shape [n, {height}, {width}, 3], "
                f"not {crops.dtype} of shape {list(crops.shape)}"
            )
        found = network(crops)
        if self.identity.get("flip"):
            return jax.tree.map(lambda a, b: (a + b) / 2, found, network(crops[:, :, ::-1]))
        return found

    def in_blocks(self, crops: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Stacks of crops that keep the network busy, each decoded while the last is used."""
        return map(np.stack, blocks_ahead(iter(crops), self._network.preferred_batch_size))

    @cached_property
    def _network(self) -> BatchedNetwork:
        return self._batched(lambda moments: {})

    @cached_property
    def _with_inner(self) -> BatchedNetwork:
        return self._batched(inner_extras)

    def _batched(self, extras: Callable[[Moments], dict[str, jax.Array]]) -> BatchedNetwork:
        forward, weights = self._build()

        def run(weights: Any, crops: jax.Array) -> dict[str, jax.Array]:
            embeddings, moments = forward(weights, self._preprocessing.apply(crops))
            return {"features": embeddings} | extras(moments)

        return BatchedNetwork(run, weights, cpu=(16, 2), accelerator=(256, 16))


def load_embedder(
    model: str | Path = "sface",
    preset: str | None = None,
    precision: str = "auto",
    flip: bool = False,
) -> Embedder:
    """Loads "sface", a workdir that trained an embedder, or a file with its `preset`.

    A file is ONNX, safetensors or PyTorch, and local or "hf://owner/repository/file". With
    `flip`, each embedding is the mean of the crop's and its mirror image's.
    """
    path, precision = _locate(model), resolve_precision(precision)
    identity: dict[str, Any] = {"name": path.stem, "sha256": weights_sha256(path)}
    identity |= {"precision": precision} | ({"flip": True} if flip else {})
    if model == "sface":
        if preset not in (None, "sface"):
            raise InputError(f"sface brings its own preprocessing; drop the preset {preset!r}")
        return _sface(path, tuple((identity | {"name": "sface"}).items()))
    if path.suffix.lower() == ".onnx":
        return _onnx_embedder(str(model), path, preset_named(preset, path), identity)
    backbone = load_backbone(path, preset)
    return Embedder.of_backbone(
        backbone, identity | ({"name": backbone.network} if path.is_dir() else {})
    )


def load_backbone(model: str | Path, preset: str | None) -> Backbone:
    """Weights in one of our Flax networks, which can be trained further."""
    from marn_jax.embedders.backbone import Backbone
    from marn_jax.embedders.peer_weights import import_weights

    if model == "sface" or str(model).lower().endswith(".onnx"):
        raise InputError(
            "an ONNX graph cannot be fine-tuned; "
            "set embedder.name to PyTorch or safetensors weights"
        )
    path = _locate(model)
    if not path.is_dir():
        return import_weights(path, preset_named(preset, path))
    if preset is not None:
        raise InputError(f"{path} brings its own preprocessing; drop the preset {preset!r}")
    return Backbone.load(path)


def weights_sha256(model: str | Path) -> str:
    path = _locate(model)
    return file_sha256(path / "embedder.safetensors" if path.is_dir() else path)


def embedder_key(identity: dict[str, Any]) -> dict[str, Any]:
    """The part of an embedder's identity that decides its values, but for their rounding."""
    decisive = {"sha256": None, "external": None, "preprocessing": None, "flip": False}
    return {name: identity.get(name, default) for name, default in decisive.items()}


@cache
def _sface(path: Path, identity: tuple[tuple[str, Any], ...]) -> Embedder:
    """One for a process: telling people apart needs it too, and each copy is traced anew."""

    def build() -> tuple[Forward, Any]:
        from marn_jax.embedders.onnx_graph import import_graph

        graph = import_graph(path, dict(identity)["precision"])
        return graph.forward, graph.weights

    return Embedder(build, PRESETS["sface"], dict(identity))


def _locate(model: str | Path) -> Path:
    if model == "sface":
        return SFACE.locate()
    if str(model).startswith("hf://"):
        return download(str(model))
    path = Path(model).expanduser()
    for folder in (path, path / "embedder"):
        if (folder / "embedder.json").is_file():
            return folder
    if not path.is_file():
        raise InputError(
            f"no embedder at {path}; give 'sface', a file of weights, or a workdir that trained one"
        )
    return path


def _onnx_embedder(
    model: str, path: Path, preprocessing: Preprocessing, identity: dict[str, Any]
) -> Embedder:
    """The graph is imported now, so that a bad file is refused at once."""
    from marn_jax.embedders.onnx_graph import import_graph

    fetch = partial(download_beside, model) if model.startswith("hf://") else None
    graph = import_graph(path, identity["precision"], fetch)
    size = (preprocessing.height, preprocessing.width)
    graph.require_runs(size)
    if graph.scales_pixels(size):
        preprocessing = replace(preprocessing, offset=0.0, scale=1.0)
    if graph.external_files:
        identity = identity | {
            "external": fingerprint(list(map(file_sha256, graph.external_files)))
        }
    return Embedder(lambda: (graph.forward, graph.weights), preprocessing, identity)
