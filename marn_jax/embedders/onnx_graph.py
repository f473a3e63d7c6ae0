"""Imports an ONNX graph as a pure JAX function of weights and a batch of images."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from jax import Array

from marn_jax.embedders.inner import Moments, map_moments
from marn_jax.embedders.onnx_operators import ELEMENTWISE, OPERATORS, SPATIAL, Node, Tensor
from marn_jax.errors import InputError
from marn_jax.kernels.convolution import lower_kernel

# On a CPU, this many images' activations fit the cache.
_MICRO_BATCH = 2
_RESCALING = ("Identity", "Cast", "Add", "Sub", "Mul", "Div", "BatchNormalization")


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: list[Node]
    settings: dict[str, np.ndarray]  # Shapes, axes and scalars, which must be known when tracing.
    weights: dict[str, np.ndarray]
    input: str
    input_size: tuple[int, int]  # Height and width; 0 where the graph leaves one open.
    outputs: list[str]
    external_files: list[Path]  # Beside the model, with weights of its.

    def scales_pixels(self) -> bool:
        """Whether its first nodes bring bytes down to about unit size, as MXNet's exports do."""
        pixels = np.repeat(np.array([0, 255], np.float32), 3).reshape(2, 3, 1, 1)
        values, last = {self.input: pixels}, self.input
        for node in self.nodes:
            known = self.settings | self.weights | values
            if last in node.inputs:
                if node.operator not in _RESCALING or not known.keys() >= set(node.inputs):
                    break
                last = node.output
                values[last] = OPERATORS[node.operator](node, *(known[n] for n in node.inputs))
        black, white = np.reshape(values[last], (2, -1)).mean(axis=1)
        return bool(abs(white - black) < 16 or (black < -64 and abs(white - black) < 256))

    def __call__(self, weights: dict[str, Array], images: Array) -> dict[str, Array]:
        """Runs float32 `[n, H, W, 3]` images. Each output has ONNX's layout, n first."""
        return self._run(weights, images)[0]

    def _run(self, weights: dict[str, Array], images: Array) -> tuple[dict[str, Array], Moments]:
        """The graph is mapped over single images, so one that fixes its batch at 1 takes any n."""
        # Dense layers are bound by reading their weights, so they take the whole batch at once.
        cut = max(
            (i + 1 for i, node in enumerate(self.nodes) if node.operator == "Conv"), default=0
        )
        needed = {name for node in self.nodes[cut:] for name in node.inputs} | set(self.outputs)
        constants: dict[str, Tensor] = self.settings | weights

        def run(nodes: list[Node], kept: set[str], values: dict[str, Array]) -> tuple[Any, Any]:
            values, maps = dict(values), {}
            for node in nodes:
                known = constants | values
                result = _apply(
                    node, [known[name] if name else None for name in node.inputs], values
                )
                (values if isinstance(result, jax.Array) else constants)[node.output] = result
                if node.output in values and _is_reduced_map(result.shape, images.shape):
                    maps[result.shape[1]] = result
            moments = {height: map_moments(last)[0] for height, last in maps.items()}
            return {name: value for name, value in values.items() if name in kept}, moments

        trunk = partial(run, self.nodes[:cut], needed)
        values = {self.input: images[:, None]}
        # Winograd's large kernels, too, want many images for each reading.
        if jax.default_backend() == "cpu" and not any(
            node.operator == "Conv" and constants.get(node.inputs[1], images).ndim == 3
            for node in self.nodes
        ):
            values, early = jax.lax.map(trunk, values, batch_size=_MICRO_BATCH)
        else:
            values, early = jax.vmap(trunk)(values)
        values, late = jax.vmap(partial(run, self.nodes[cut:], set(self.outputs)))(values)
        outputs = {name: jax.vmap(_channels_first)(values[name])[:, 0] for name in self.outputs}
        return outputs, [(early | late)[height] for height in sorted(early | late, reverse=True)]

    def forward(self, weights: dict[str, Array], images: Array) -> tuple[Array, Moments]:
        """`[n, D]`: the first output, times its length if a second gives that, as in AdaFace."""
        outputs, moments = self._run(weights, images)
        first, *others = (value.reshape(len(images), -1) for value in outputs.values())
        has_length = [other.shape[1] for other in others] == [1]
        return first * others[0] if has_length else first, moments


def _is_reduced_map(shape: tuple[int, ...], images: tuple[int, ...]) -> bool:
    """Whether `shape` is a feature map's: smaller than the crop, and of its proportions."""
    return (
        len(shape) == 4
        and 1 < shape[1] <= (images[1] + 1) // 2
        and abs(shape[2] - shape[1] * images[2] / images[1]) <= 1
    )


def import_graph(path: Path, precision: str) -> Graph:
    """Reads a model, computes what does not depend on the image, and folds in batch norms."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        graph = model.graph
        tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]
        places = {e.value for t in tensors for e in t.external_data if e.key == "location"}
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path} is not a readable ONNX model; download it again") from error
    unknown = sorted({node.op_type for node in graph.node} - OPERATORS.keys())
    if unknown:
        raise InputError(f"{path} uses ONNX operators that are not supported: {', '.join(unknown)}")

    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # Some exporters list weights as inputs too, even those that nodes compute or no longer read.
    computed = constants.keys() | {node.output[0] for node in graph.node}
    fed = {name for node in graph.node for name in node.input} - computed
    inputs = [value for value in graph.input if value.name in fed]
    shape = [size.dim_value for value in inputs for size in value.type.tensor_type.shape.dim]
    if len(inputs) != 1 or len(shape) != 4 or shape[1] not in (0, 3):
        raise InputError(f"{path} must take one input, of shape [batch, 3, height, width]")

    nodes = []
    for proto in graph.node:
        attributes = {attribute.name: _attribute(attribute) for attribute in proto.attribute}
        node = Node(proto.op_type, list(proto.input), proto.output[0], attributes, precision)
        if all(name in constants for name in node.inputs if name):
            arguments = [constants.get(name) for name in node.inputs]
            constants[node.output] = np.asarray(OPERATORS[node.operator](node, *arguments))
        else:
            nodes.append(node)
    outputs = [value.name for value in graph.output]
    nodes = _fold_batch_norms(nodes, constants, outputs)

    weights, settings = {}, {}
    for node in nodes:
        _arrange_weights(node, constants)
        for name in filter(constants.__contains__, node.inputs):
            value = constants[name]
            if value.dtype.kind in "iub" or value.size <= 4:
                settings[name] = value
            else:
                weights[name] = value
    external = [path.parent / place for place in sorted(places)]
    return Graph(nodes, settings, weights, inputs[0].name, (shape[2], shape[3]), outputs, external)


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.name == "to":
        return onnx.helper.tensor_dtype_to_np_dtype(value)
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _fold_batch_norms(
    nodes: list[Node], constants: dict[str, np.ndarray], outputs: list[str]
) -> list[Node]:
    """Reduces each batch norm to a scale and shift, inside the convolution before it if any."""
    readers = Counter([name for node in nodes for name in node.inputs] + outputs)
    convolutions = {node.output: node for node in nodes if node.operator == "Conv"}
    kept = []
    for node in nodes:
        if node.operator != "BatchNormalization":
            kept.append(node)
            continue
        source = node.inputs[0]
        gain, offset, mean, variance = (constants[name] for name in node.inputs[1:])
        scale = gain / np.sqrt(variance + node.get("epsilon", 1e-5))
        shift = offset - mean * scale
        if source in convolutions and readers[source] == 1:
            target = convolutions[source]
            kernel, *bias = (constants[name] for name in target.inputs[1:] if name)
            scale, shift = kernel * scale[:, None, None, None], shift + scale * sum(bias)
            target.output = node.output
        else:
            target = node
            kept.append(node)
        target.inputs[1:] = [f"{node.output}/scale", f"{node.output}/shift"]
        constants.update(zip(target.inputs[1:], (scale, shift), strict=True))
    return kept


def _arrange_weights(node: Node, constants: dict[str, np.ndarray]) -> None:
    """Stores a product's weights as it reads them, so that no call has to turn or cast them."""
    if node.operator not in ("Conv", "Gemm") or node.inputs[1] not in constants:
        return
    kernel = constants[node.inputs[1]]
    if node.operator == "Conv":
        node.require(kernel.ndim == 4, "other than two spatial dimensions")
        node.attributes["kernel_shape"] = kernel.shape[2:]
        plain = {"strides": [1, 1], "dilations": [1, 1], "group": 1}
        keeps_size = node.get("pads") == [1] * 4 and all(
            node.get(k, v) == v for k, v in plain.items()
        )
        kernel = lower_kernel(kernel.transpose(2, 3, 1, 0), keeps_size, node.precision)
    else:
        kernel = (kernel.T if node.attributes.pop("transB", 0) else kernel).astype(
            jnp.dtype(node.precision)
        )
    node.inputs[1] = f"{node.output}/kernel"
    constants[node.inputs[1]] = np.ascontiguousarray(kernel)


def _apply(node: Node, inputs: list[Tensor], activations: dict[str, Array]) -> Tensor:
    """Runs one node. Activations of rank 4 are held channels-last between nodes."""
    operator = OPERATORS[node.operator]
    if node.operator in SPATIAL:
        return operator(node, *inputs)
    is_image = [name in activations and activations[name].ndim == 4 for name in node.inputs]
    pairs = list(zip(inputs, is_image, strict=True))
    if node.operator in ELEMENTWISE and any(is_image):
        return operator(node, *(x if image else _broadcastable(x) for x, image in pairs))
    result = operator(node, *(_channels_first(x) if image else x for x, image in pairs))
    return (
        result.transpose(0, 2, 3, 1)
        if isinstance(result, jax.Array) and result.ndim == 4
        else result
    )


def _channels_first(x: Array) -> Array:
    return x.transpose(0, 3, 1, 2) if x.ndim == 4 else x


def _broadcastable(x: Tensor) -> Tensor:
    """Turns what ONNX would broadcast against NCHW so that it broadcasts against NHWC."""
    if x is None or x.ndim == 0:
        return x
    return x.reshape((1,) * (4 - x.ndim) + x.shape).transpose(0, 2, 3, 1)
