"""Imports an ONNX graph as a pure JAX function of weights and a batch of images."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import Array

from marn_jax.embedders.inner import Moments, map_moments
from marn_jax.embedders.onnx_file import Fetch, parse, read_model
from marn_jax.embedders.onnx_folding import fold, split_constants
from marn_jax.embedders.onnx_node import Node, Subgraph, Tensor
from marn_jax.embedders.onnx_operators import Value, run_node
from marn_jax.errors import InputError
from marn_jax.kernels.batches import map_images

_RESCALING = {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "BatchNormalization"}
_REARRANGING = {"Transpose", "Slice", "Gather", "Split", "Concat", "Squeeze", "Unsqueeze"}
_RESIZING = {"Shape", "Reshape", "Resize"}

Values = dict[str, Value]


@dataclass(frozen=True)
class ImageInput:
    name: str
    batch: int  # 1 unless the graph fixes another.
    size: tuple[int, int]  # Height and width; 0 where the graph leaves one open.
    channels_last: bool
    takes_bytes: bool

    def value(self, images: Array | np.ndarray) -> Value:
        return Value(images, turned=not self.channels_last)


@dataclass(frozen=True, eq=False)
class Graph:
    path: Path
    nodes: list[Node]
    settings: dict[str, np.ndarray]  # Shapes, axes and scalars, which must be known when tracing.
    weights: dict[str, np.ndarray]
    input: ImageInput
    outputs: list[str]
    external_files: list[Path]  # With weights of the model's.

    def require_runs(self, size: tuple[int, int]) -> None:
        """Traces the graph, so that what it cannot do with such crops is refused now."""
        if any(fixed not in (0, side) for fixed, side in zip(self.input.size, size, strict=True)):
            raise InputError(
                f"{self.path} takes crops of {self.input.size}, but its preset gives {size}; "
                "choose the preset that the weights were trained with"
            )
        jax.eval_shape(self.forward, self.weights, jax.ShapeDtypeStruct((1, *size, 3), np.float32))

    def scales_pixels(self, size: tuple[int, int]) -> bool:
        """Whether its first nodes bring bytes down to about unit size, as MXNet's exports do."""
        if self.input.takes_bytes:
            return True
        black, white = (self._first_layers_input(size, level) for level in (0, 255))
        return abs(white - black) < 16 or (black < -64 and abs(white - black) < 256)

    def _first_layers_input(self, size: tuple[int, int], level: int) -> float:
        """The mean of what a flat image has become when the network proper first reads it."""
        image = np.full((self.input.batch, *size, 3), level, np.float32)
        values = _wrapped(self.settings | self.weights) | {self.input.name: self.input.value(image)}
        pixels, last = {self.input.name}, self.input.name
        for node in self.nodes:
            read = [name for name in node.inputs if name in pixels]
            is_ready = all(name in values for name in node.inputs if name)
            if is_ready and node.operator in _RESCALING | _REARRANGING | _RESIZING:
                with _naming(self.path):
                    values |= run_node(node, values)
                if read and node.operator != "Shape":
                    pixels.update(outputs := list(filter(None, node.outputs)))
                    last = outputs[0]
            elif read:
                last = read[0]
                break
        return float(np.mean(values[last].array, dtype=np.float64))

    def __call__(self, weights: dict[str, Array], images: Array) -> dict[str, Array]:
        """Runs float32 `[n, H, W, 3]` images. Each output has ONNX's layout, n first."""
        return self._run(weights, images)[0]

    def forward(self, weights: dict[str, Array], images: Array) -> tuple[Array, Moments]:
        """`[n, D]`: the first output, times its length if a second gives that, as in AdaFace."""
        outputs, moments = self._run(weights, images)
        first, *others = (x.reshape(len(images), -1).astype(np.float32) for x in outputs.values())
        has_length = [other.shape[1] for other in others] == [1]
        return first * others[0] if has_length else first, moments

    def _run(self, weights: dict[str, Array], images: Array) -> tuple[dict[str, Array], Moments]:
        """The graph is mapped over batches of the size that it was exported with, usually 1."""
        # Dense layers are bound by reading their weights, so they take the whole batch at once.
        cut = max(
            (i + 1 for i, node in enumerate(self.nodes) if node.operator == "Conv"), default=0
        )
        needed = {name for node in self.nodes[cut:] for name in node.inputs} | set(self.outputs)
        constants, batch = _wrapped(self.settings | weights), self.input.batch

        def run(
            nodes: list[Node], kept: set[str], given: Values
        ) -> tuple[Values, dict[int, Array]]:
            values, maps = constants | given, {}
            for node in nodes:
                for name, value in run_node(node, values).items():
                    values[name] = value
                    if not isinstance(value.array, jax.Array):
                        constants[name] = value  # Computed from shapes, so the same for all.
                    elif _is_reduced_map(value, batch, images.shape):
                        maps[value.array.shape[1]] = value.array
            moments = {height: map_moments(last) for height, last in maps.items()}
            return {k: v for k, v in values.items() if k in kept and k not in constants}, moments

        def by_image(stacked: Array) -> Array:
            """`[batches, batch, ...]` to `[n, ...]`. A graph may squeeze a batch of 1 away."""
            if stacked.shape[1:2] == (batch,):
                return stacked.reshape(-1, *stacked.shape[2:])[: len(images)]
            if batch > 1:
                raise InputError(f"its outputs must have a row for each of its {batch} images")
            return stacked

        spare = -len(images) % batch
        padded = jnp.pad(images, ((0, spare), (0, 0), (0, 0), (0, 0))) if spare else images
        values = {self.input.name: self.input.value(padded.reshape(-1, batch, *images.shape[1:]))}
        trunk = partial(run, self.nodes[:cut], needed)
        # Winograd's large kernels, too, want many images for each reading.
        has_winograd = any(
            node.get("lowered_from") and constants[node.inputs[1]].array.ndim == 3
            for node in self.nodes
        )
        with _naming(self.path):
            values, early = map_images(trunk, values, has_winograd)
            values, late = jax.vmap(partial(run, self.nodes[cut:], set(self.outputs)))(values)
            if self.outputs[0] not in values:
                raise InputError(f"its output {self.outputs[0]!r} does not depend on the image")
            outputs = {
                name: by_image(jax.vmap(Value.as_onnx)(values[name]))
                for name in self.outputs
                if name in values
            }
        stages = early | late
        return outputs, [by_image(stages[height]) for height in sorted(stages, reverse=True)]


def _wrapped(tensors: dict[str, Tensor]) -> Values:
    return {name: Value(tensor) for name, tensor in tensors.items()}


def _is_reduced_map(value: Value, batch: int, images: tuple[int, ...]) -> bool:
    """Whether it is a convolution's feature map, smaller than the crop and of its proportions."""
    if value.role != "map":
        return False
    count, height, width, _ = value.array.shape  # Windows of a map would multiply the count.
    return (
        count == batch
        and 1 < height <= (images[1] + 1) // 2
        and abs(width - height * images[2] / images[1]) <= 1
    )


def import_graph(path: Path, precision: str, fetch: Fetch | None = None) -> Graph:
    """Reads a model, whose external data lies beside it unless `fetch` says where."""
    model, external_files = read_model(path, fetch)
    with _naming(path):
        parsed = parse(model, precision)
        image = _image_input(model.graph, parsed)
        graph = fold(parsed)
    settings, weights = split_constants(graph.constants)
    return Graph(path, graph.nodes, settings, weights, image, graph.outputs, external_files)


def _image_input(proto: onnx.GraphProto, graph: Subgraph) -> ImageInput:
    # Some exporters list weights as inputs too, even those that nodes compute or no longer read.
    fed = graph.free_names()
    inputs = [value for value in proto.input if value.name in fed]
    wrong = InputError(
        "it must take one input, of shape [batch, 3, height, width] or [batch, height, width, 3]"
    )
    if len(inputs) != 1:
        raise wrong
    name, kind = inputs[0].name, inputs[0].type.tensor_type
    defined = {"", name, *graph.constants}
    for node in graph.nodes:
        if missing := set(node.inputs) - defined:
            raise InputError(
                f"{node.operator} reads {min(missing)!r}, which nothing before it gives"
            )
        defined.update(node.outputs)
    shape = [max(size.dim_value, 0) for size in kind.shape.dim] or [0] * 4
    if len(shape) != 4 or not {shape[1], shape[3]} & {0, 3}:
        raise wrong
    if shape[1] == shape[3] == 0:
        # Only the graph can tell: one that takes NHWC turns it before its first convolution.
        first = next((n for n in graph.nodes if n.operator in ("Transpose", "Conv")), None)
        last = first is not None and first.get("perm") == [0, 3, 1, 2]
    else:
        last = shape[1] != 3 and shape[3] in (0, 3)
    height, width = shape[1:3] if last else shape[2:]
    takes_bytes = kind.elem_type == onnx.TensorProto.UINT8
    return ImageInput(name, shape[0] or 1, (height, width), last, takes_bytes)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
