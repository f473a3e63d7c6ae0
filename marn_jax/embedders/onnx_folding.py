"""Does once, at import, the work of an ONNX graph that does not depend on the image."""

from collections import Counter

import jax.numpy as jnp
import numpy as np

from marn_jax.embedders.onnx_layers import scale_and_shift
from marn_jax.embedders.onnx_node import Node, Subgraph, along, is_float
from marn_jax.embedders.onnx_operators import Value, blaming, run_node
from marn_jax.kernels.convolution import lower_kernel

Constants = dict[str, np.ndarray]


def fold(graph: Subgraph) -> Subgraph:
    """Computes constants, folds in batch norms and lays out weights. It reuses the nodes."""
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        if all(name in constants for name in node.inputs if name):
            results = run_node(node, {n: Value(constants[n]) for n in node.inputs if n})
            constants |= {name: np.asarray(value.as_onnx()) for name, value in results.items()}
        else:
            nodes.append(node)
    nodes = _fold_batch_norms(nodes, constants, graph.outputs)
    for node in nodes:
        with blaming(node):
            _arrange_weights(node, constants)
    read = {name for node in nodes for name in node.inputs} | set(graph.outputs)
    return Subgraph(nodes, {k: v for k, v in constants.items() if k in read}, graph.outputs)


def split_constants(constants: Constants) -> tuple[Constants, Constants]:
    """Settings (shapes, axes and scalars), which must be known when tracing, and weights."""
    weights = {name: x for name, x in constants.items() if is_float(x) and x.size > 4}
    return {name: x for name, x in constants.items() if name not in weights}, weights


def _fold_batch_norms(nodes: list[Node], constants: Constants, outputs: list[str]) -> list[Node]:
    """Reduces each batch norm to a scale and shift, inside the convolution before it if any."""
    readers = Counter([name for node in nodes for name in node.inputs] + outputs)
    fixed = [node for node in nodes if all(name in constants for name in node.inputs[1:] if name)]
    convolutions = {node.outputs[0]: node for node in fixed if node.operator == "Conv"}
    absorbed = set()
    for node in fixed:
        if node.operator != "BatchNormalization":
            continue
        source, output, target = node.inputs[0], node.outputs[0], node
        with blaming(node):
            scale, shift = scale_and_shift(node, *(constants[name] for name in node.inputs[1:]))
            if source in convolutions and readers[source] == 1:
                target = convolutions[source]
                kernel, *bias = (constants[name] for name in target.inputs[1:] if name)
                scale, shift = kernel * along(scale, 0, kernel.ndim), shift + scale * sum(bias)
                target.outputs = [output]
                absorbed.add(id(node))
        target.inputs[1:] = [f"{output}/scale", f"{output}/shift"]
        constants.update(zip(target.inputs[1:], (scale, shift), strict=True))
    return [node for node in nodes if id(node) not in absorbed]


def _arrange_weights(node: Node, constants: Constants) -> None:
    """Stores a product's weights as it reads them, so that no call has to turn or cast them."""
    if node.operator not in ("Conv", "Gemm", "MatMul") or node.inputs[1] not in constants:
        return
    kernel = constants[node.inputs[1]]
    if not is_float(kernel) or (node.operator == "Conv" and kernel.ndim != 4):
        return
    if node.operator == "Conv":
        node.attributes["lowered_from"] = kernel.shape
        plain = {"strides": [1, 1], "dilations": [1, 1], "group": 1}
        keeps_size = node.get("pads") == [1] * 4 and all(
            node.get(k, v) == v for k, v in plain.items()
        )
        kernel = kernel.astype(np.float32).transpose(2, 3, 1, 0)
        kernel = lower_kernel(kernel, keeps_size, node.precision)
    else:
        kernel = kernel.T if node.attributes.pop("transB", 0) else kernel
        kernel = kernel.astype(jnp.dtype(node.precision))
    node.inputs[1] = f"{node.outputs[0]}/kernel"
    constants[node.inputs[1]] = np.ascontiguousarray(kernel)
