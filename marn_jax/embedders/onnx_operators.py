"""Runs a node: the table of operators, and the layout in which each gets its tensors.

A tensor turns channels-last at the first spatial operator, and stays so while its axes keep their
meaning. Anything else, such as a transformer's tokens and attention, stays in ONNX's layout.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import jax
import numpy as np

from marn_jax.embedders.onnx_elementwise import ACTIVATIONS, ELEMENTWISE
from marn_jax.embedders.onnx_layers import NORMS, PRODUCTS, REDUCTIONS
from marn_jax.embedders.onnx_node import Node, Subgraph, Tensor, library
from marn_jax.embedders.onnx_shapes import SHAPES
from marn_jax.embedders.onnx_spatial import SPATIAL
from marn_jax.errors import InputError

Role = Literal["map", "attention", "other"]
_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Value:
    array: Tensor
    # Whether ONNX's axis 1 is held last.
    turned: bool = field(default=False, metadata={"static": True})
    # A "map" is a convolution's feature map. Its array is `[n, H, W, C]`, turned or not.
    role: Role = field(default="other", metadata={"static": True})

    def as_onnx(self) -> Tensor:
        return self.array.transpose(_TO_FIRST) if self.turned else self.array

    def channels_last(self) -> Tensor:
        return self.array if self.turned else library(self.array).moveaxis(self.array, 1, -1)


def _if(node: Node, condition: Tensor, *captured: Tensor) -> tuple[Tensor, ...]:
    """PyTorch exports one for each `squeeze` of an axis whose size is left open."""
    holds = node.known("a condition", condition.reshape(()))
    branch: Subgraph = node.get("then_branch" if holds else "else_branch")
    tensors = dict(zip(node.inputs[1:], captured, strict=True)) | branch.constants
    values = {name: Value(tensor) for name, tensor in tensors.items()}
    for inner in branch.nodes:
        values |= run_node(inner, values)
    return tuple(values[name].as_onnx() for name in branch.outputs)


_ANY_LAYOUT = ELEMENTWISE | ACTIVATIONS
OPERATORS = SPATIAL | _ANY_LAYOUT | SHAPES | REDUCTIONS | PRODUCTS | NORMS | {"If": _if}
_KEEP_AXES = {"Concat", "Split", "Slice", "Pad", *NORMS, *REDUCTIONS}


def run_node(node: Node, values: dict[str, Value]) -> dict[str, Value]:
    """The node's outputs by name, from the `values` that hold its inputs."""
    inputs = [values[name] if name else None for name in node.inputs]
    given = [value for value in inputs if value]
    with blaming(node), np.errstate(all="ignore"):
        arrays, turned = _compute(node, inputs, given)
        node.require(not any(node.outputs[len(arrays) :]), f"{len(node.outputs)} outputs")
    return {
        name: Value(array, turned and array.ndim == 4, _role(node, given, array, turned))
        for name, array in zip(node.outputs, arrays, strict=False)
        if name
    }


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Names a node whose inputs or attributes do not fit together."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"the ONNX operator {node.operator} cannot compute {node.outputs[0]!r} ({reason})"
        ) from error


def _compute(
    node: Node, inputs: list[Value | None], given: list[Value]
) -> tuple[list[Tensor], bool]:
    """The outputs, and whether those of rank 4 are turned."""

    def call(*tensors: Tensor) -> list[Tensor]:
        result = OPERATORS[node.operator](node, *tensors)
        return [library(x).asarray(x) for x in (result if isinstance(result, tuple) else [result])]

    if node.operator in _ANY_LAYOUT and library(*(x.array for x in given)) is not np:
        node.require(not any(map(_needs_64_bits, given)), "integers beyond 32 bits")
    any_turned = any(value.turned for value in given)
    if node.operator in SPATIAL:
        [result] = call(given[0].channels_last(), *(x and x.as_onnx() for x in inputs[1:]))
        if result.ndim == 4 and isinstance(result, jax.Array):
            return [result], True
        return [library(result).moveaxis(result, -1, 1)], False
    if node.operator == "Transpose" and _only_relabels(node, given[0]):
        return [given[0].array], not any_turned
    if node.operator in _ANY_LAYOUT and any_turned and all(x.array.ndim <= 4 for x in given):
        return call(*(x and _broadcastable(x) for x in inputs)), True
    results = call(*(x and x.as_onnx() for x in inputs))
    if node.operator in _KEEP_AXES and any_turned:
        # XLA cancels the two turns, and what follows stays channels-last.
        return [x.transpose(_TO_LAST) if x.ndim == 4 else x for x in results], True
    return results, False


def _needs_64_bits(value: Value) -> bool:
    """JAX would wrap such a constant around without a word."""
    x = value.array
    if isinstance(x, jax.Array) or x.dtype not in (np.int64, np.uint64):
        return False
    return bool((x != x.astype(jax.dtypes.canonicalize_dtype(x.dtype))).any())


def _only_relabels(transpose: Node, x: Value) -> bool:
    """Whether it goes between NHWC and NCHW, as Keras's exports do around each convolution."""
    is_image = isinstance(x.array, jax.Array) and x.array.ndim == 4
    return is_image and transpose.get("perm") == (_TO_LAST if x.turned else _TO_FIRST)


def _broadcastable(value: Value) -> Tensor:
    """Turns what ONNX would broadcast against NCHW so that it broadcasts against NHWC."""
    x = value.array
    if value.turned or x.ndim == 0:
        return x
    return x.reshape((1,) * (4 - x.ndim) + x.shape).transpose(_TO_LAST)


def _role(node: Node, inputs: list[Value], result: Tensor, turned: bool) -> Role:
    """Only a convolution starts a map, since shapes alone cannot tell one from attention."""
    operator = node.operator
    if result.ndim != 4:
        return "other"
    if operator in PRODUCTS:
        # Tokens that a dense layer gives have its weights, of rank 2, on one side.
        return "attention" if all(x.array.ndim > 2 for x in inputs) else "other"
    if operator == "Conv":  # Talking heads are convolutions across attention.
        return "attention" if inputs[0].role == "attention" else "map" if turned else "other"
    if operator in SPATIAL and operator.endswith("Pool"):
        return inputs[0].role
    if operator == "Transpose" and inputs[0].role == "map" and _only_relabels(node, inputs[0]):
        return "map"
    if operator not in _ANY_LAYOUT and operator not in _KEEP_AXES and operator not in SPATIAL:
        return "other"
    # Padding, cropping or resizing a map gives no further stage of the network.
    sizes = result.shape[1:3]
    if any(x.role == "map" and x.turned == turned and x.array.shape[1:3] == sizes for x in inputs):
        return "map"
    return "attention" if any(x.role == "attention" for x in inputs) else "other"
