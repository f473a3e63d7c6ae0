"""The ONNX operators that face networks use.

Each takes its node and then its inputs. `SPATIAL` operators work on channels-last images,
`ELEMENTWISE` ones on any layout, and `GENERAL` ones on ONNX's own. Operators that graphs apply
to constants and shapes keep NumPy inputs in NumPy, so that those stay known while tracing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from marn_jax.errors import InputError
from marn_jax.kernels.convolution import convolve, matmul, max_pool

Tensor = Any  # A NumPy constant or a traced JAX array.


@dataclass
class Node:
    operator: str
    inputs: list[str]  # An empty name is an optional input that was left out.
    output: str
    attributes: dict[str, Any] = field(default_factory=dict)
    precision: str = "float32"

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def require(self, supported: bool, what: str) -> None:
        if not supported:
            raise InputError(f"the ONNX operator {self.operator} is not supported with {what}")


def _library(*tensors: Tensor) -> Any:
    return jnp if any(isinstance(tensor, jax.Array) for tensor in tensors) else np


def _padding(node: Node, x: Tensor, window: list[int]) -> Any:
    """Padding of rows and columns, as (before, after) pairs."""
    mode = node.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        rule = "SAME" if mode == "SAME_UPPER" else "SAME_LOWER"
        return tuple(lax.padtype_to_pads(x.shape[1:3], window, node.get("strides", (1, 1)), rule))
    top, left, bottom, right = node.get("pads", (0, 0, 0, 0))
    return (top, bottom), (left, right)


def _conv(node: Node, x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
    """`kernel` is `[h, w, in, out]`: the importer has already turned it."""
    dilation = tuple(node.get("dilations", (1, 1)))
    window = [
        (size - 1) * gap + 1
        for size, gap in zip(node.get("kernel_shape", kernel.shape), dilation, strict=False)
    ]
    result = convolve(
        x,
        kernel,
        strides=tuple(node.get("strides", (1, 1))),
        padding=_padding(node, x, window),
        dilation=dilation,
        precision=node.precision,
    )
    return result if bias is None else result + bias


def _pool(node: Node, x: Tensor) -> Tensor:
    node.require(set(node.get("dilations", [1])) == {1}, "dilations")
    window, strides = node.get("kernel_shape"), node.get("strides", (1, 1))
    padding = _padding(node, x, window)
    overhang = [(0, 0), (0, 0)]
    if node.get("ceil_mode"):
        for axis, (before, after) in enumerate(padding):
            size = x.shape[1 + axis]
            extra = -(size + before + after - window[axis]) % strides[axis]
            # A window may hang over the edge, but may not start beyond it.
            overhang[axis] = (0, extra if after + extra < window[axis] else 0)

    def reduce(values: Tensor, start: float, combine: Callable[..., Any], pads: Any) -> Tensor:
        return lax.reduce_window(
            values, start, combine, (1, *window, 1), (1, *strides, 1), ((0, 0), *pads, (0, 0))
        )

    total = np.add(padding, overhang).tolist()
    if node.operator == "MaxPool":
        return max_pool(x, window, strides, total)
    counted = jnp.pad(
        jnp.ones((1, *x.shape[1:3], 1)),
        ((0, 0), *padding, (0, 0)),
        constant_values=node.get("count_include_pad", 0),
    )
    return reduce(x, 0.0, lax.add, total) / reduce(counted, 0.0, lax.add, overhang)


def _resize(node: Node, x: Tensor, _: Tensor, scales: Tensor, sizes: Tensor = None) -> Tensor:
    """Nearest-neighbour enlargement by whole factors, as in feature pyramids."""
    factors = scales[2:] if sizes is None else np.divide(sizes[2:], x.shape[1:3])
    rule = (
        node.get("mode", "nearest"),
        node.get("coordinate_transformation_mode", "half_pixel"),
        node.get("nearest_mode", "round_prefer_floor"),
    )
    repeats = (("nearest", "asymmetric", "floor"), ("nearest", "half_pixel", "round_prefer_floor"))
    node.require(rule in repeats and not np.any(factors % 1), f"{rule} by {factors}")
    return jnp.repeat(jnp.repeat(x, int(factors[0]), axis=1), int(factors[1]), axis=2)


def _gemm(node: Node, a: Tensor, b: Tensor, c: Tensor = None) -> Tensor:
    a, b = a.T if node.get("transA") else a, b.T if node.get("transB") else b
    product = node.get("alpha", 1.0) * matmul(a, b, node.precision)
    return product if c is None else product + node.get("beta", 1.0) * c


def _dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor = None) -> Tensor:
    axis, block = node.get("axis", 1), node.get("block_size", 0)

    def spread(values: Tensor) -> Tensor:
        if block:
            return np.repeat(values, block, axis)[
                (slice(None),) * (axis % x.ndim) + (slice(x.shape[axis]),)
            ]
        if values.size == 1:
            return values.reshape(())
        return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))

    return (x.astype(np.float32) - (0 if zero is None else spread(zero))) * spread(scale)


def _axes(node: Node, given: Tensor) -> tuple[int, ...] | None:
    """Older opsets give axes as an attribute, newer ones as an input."""
    axes = node.get("axes") if given is None else given
    return None if axes is None else tuple(int(axis) for axis in axes)


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda node, x, axes=None: reduce(
        x, axis=_axes(node, axes), keepdims=bool(node.get("keepdims", 1))
    )


def _slice(
    node: Node, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor = None, steps: Tensor = None
) -> Tensor:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
    return x[tuple(index)]


def _pad(node: Node, x: Tensor, pads: Tensor = None, value: Tensor = None) -> Tensor:
    node.require(node.get("mode", "constant") == "constant", "a mode other than constant")
    widths = np.reshape(node.get("pads") if pads is None else pads, (2, -1)).T
    return jnp.pad(x, widths, constant_values=node.get("value", 0) if value is None else value)


def _clip(node: Node, x: Tensor, low: Tensor = None, high: Tensor = None) -> Tensor:
    return jnp.clip(x, node.get("min", low), node.get("max", high))


def _divide(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return (a / b).astype(a.dtype)  # Shapes are integers, and their division truncates.


SPATIAL: dict[str, Callable[..., Tensor]] = {
    "Conv": _conv,
    "MaxPool": _pool,
    "AveragePool": _pool,
    "GlobalAveragePool": lambda node, x: x.mean(axis=(1, 2), keepdims=True),
    "Resize": _resize,
}

ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "Add": lambda node, a, b: a + b,
    "Sub": lambda node, a, b: a - b,
    "Mul": lambda node, a, b: a * b,
    "Div": _divide,
    "Pow": lambda node, a, b: a**b,
    "Sqrt": lambda node, x: x**0.5,
    "Relu": lambda node, x: jnp.maximum(x, 0),
    "PRelu": lambda node, x, slope: jnp.where(x > 0, x, x * slope),
    "LeakyRelu": lambda node, x: jax.nn.leaky_relu(x, node.get("alpha", 0.01)),
    "Sigmoid": lambda node, x: jax.nn.sigmoid(x),
    "Tanh": lambda node, x: jnp.tanh(x),
    "HardSigmoid": lambda node, x: jnp.clip(
        node.get("alpha", 0.2) * x + node.get("beta", 0.5), 0, 1
    ),
    "HardSwish": lambda node, x: jax.nn.hard_swish(x),
    "Clip": _clip,
    "Identity": lambda node, x: x,
    "Dropout": lambda node, x, *_: x,
    "Cast": lambda node, x: x.astype(node.get("to")),
}

GENERAL: dict[str, Callable[..., Tensor]] = {
    "Constant": lambda node: np.asarray(next(iter(node.attributes.values()))),
    "DequantizeLinear": _dequantize,
    "Gemm": _gemm,
    "MatMul": lambda node, a, b: matmul(a, b, node.precision),
    "Flatten": lambda node, x: x.reshape(math.prod(x.shape[: node.get("axis", 1)]), -1),
    "Reshape": lambda node, x, shape: x.reshape(
        [int(size) or x.shape[axis] for axis, size in enumerate(shape)]
    ),
    "Transpose": lambda node, x: x.transpose(node.get("perm")),
    "Squeeze": lambda node, x, axes=None: x.squeeze(_axes(node, axes)),
    "Unsqueeze": lambda node, x, axes=None: _library(x).expand_dims(x, _axes(node, axes)),
    "Concat": lambda node, *xs: _library(*xs).concatenate(xs, node.get("axis")),
    "Gather": lambda node, x, at: _library(x, at).take(x, at, node.get("axis", 0)),
    "Slice": _slice,
    "Pad": _pad,
    "Expand": lambda node, x, shape: _library(x).broadcast_to(
        x, np.broadcast_shapes(x.shape, tuple(shape))
    ),
    "Shape": lambda node, x: np.array(x.shape)[node.get("start") : node.get("end")],
    "ReduceMean": _reduction(jnp.mean),
    "ReduceSum": _reduction(jnp.sum),
    "ReduceL2": _reduction(jnp.linalg.vector_norm),
    # Only the scale and shift are left of it after import; both lie along axis 1.
    "BatchNormalization": lambda node, x, scale, shift: (
        x * scale.reshape(-1, *[1] * (x.ndim - 2)) + shift.reshape(-1, *[1] * (x.ndim - 2))
    ),
}

OPERATORS = SPATIAL | ELEMENTWISE | GENERAL
