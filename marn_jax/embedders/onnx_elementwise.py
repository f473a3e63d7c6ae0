"""ONNX operators that treat each element alone, and so work in any layout."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.embedders.onnx_node import Node, Operator, Tensor, is_float, library


def _unary(function: str) -> Operator:
    return lambda node, x: getattr(library(x), function)(x)


def _folded(function: str) -> Operator:
    """A function of two tensors, over any number of them."""

    def operator(node: Node, *xs: Tensor) -> Tensor:
        node.require(node.get("axis") is None, "the broadcast axis of opsets before 7")
        return reduce(getattr(library(*xs), function), xs)

    return operator


def _divide(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if is_float(a):
        return _folded("divide")(node, a, b)
    return (a - library(a, b).fmod(a, b)) // b  # Integers round towards zero.


def _power(node: Node, base: Tensor, exponent: Tensor) -> Tensor:
    if isinstance(exponent, np.ndarray) and exponent.ndim == 0 and exponent in (2, 3):
        return base ** int(exponent)  # Products, where a float exponent costs a logarithm.
    return _cast(node, _folded("power")(node, base, exponent), base.dtype)


def _cast(node: Node, x: Tensor, to: Any) -> Tensor:
    for dtype in (x.dtype, np.dtype(to)):
        # Narrower types have their own rules for rounding and saturation.
        node.require(dtype.name == "bfloat16" or dtype.isbuiltin == 1, f"the type {dtype}")
    return x.astype(to if library(x) is np else jax.dtypes.canonicalize_dtype(to))


def _clip(node: Node, x: Tensor, low: Tensor = None, high: Tensor = None) -> Tensor:
    xp, low, high = library(x, low, high), node.get("min", low), node.get("max", high)
    x = x if low is None else xp.maximum(x, low)
    return x if high is None else xp.minimum(x, high)


def _prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    node.require(node.opset >= 7 or slope.size == 1, "the slopes of opsets before 7")
    return jnp.where(x > 0, x, x * slope)


def _dropout(node: Node, x: Tensor, ratio: Tensor = None, training: Tensor = None) -> Any:
    node.require(not node.known("training_mode", training), "training_mode")
    return (x, library(x).ones(x.shape, bool)) if len(node.outputs) > 1 else x


ELEMENTWISE: dict[str, Operator] = {
    "Add": _folded("add"),
    "Sum": _folded("add"),
    "Sub": _folded("subtract"),
    "Mul": _folded("multiply"),
    "Div": _divide,
    "Mod": lambda node, a, b: _folded("fmod" if node.get("fmod") else "mod")(node, a, b),
    "Pow": _power,
    "Min": _folded("minimum"),
    "Max": _folded("maximum"),
    "Equal": _folded("equal"),
    "Less": _folded("less"),
    "LessOrEqual": _folded("less_equal"),
    "Greater": _folded("greater"),
    "GreaterOrEqual": _folded("greater_equal"),
    "And": _folded("logical_and"),
    "Or": _folded("logical_or"),
    "Not": _unary("logical_not"),
    "IsNaN": _unary("isnan"),
    "Where": lambda node, *xs: library(*xs).where(*xs),
    "Abs": _unary("abs"),
    "Neg": _unary("negative"),
    "Floor": _unary("floor"),
    "Ceil": _unary("ceil"),
    "Reciprocal": _unary("reciprocal"),
    "Sqrt": _unary("sqrt"),
    "Exp": _unary("exp"),
    "Log": _unary("log"),
    "Sin": _unary("sin"),
    "Cos": _unary("cos"),
    "Tanh": _unary("tanh"),
    "Clip": _clip,
    "Identity": lambda node, x: x,
    "Dropout": _dropout,
    "Cast": lambda node, x: _cast(node, x, node.get("to")),
}

ACTIVATIONS: dict[str, Operator] = {
    "Relu": lambda node, x: jnp.maximum(x, 0),
    "PRelu": _prelu,
    "LeakyRelu": lambda node, x: jax.nn.leaky_relu(x, node.get("alpha", 0.01)),
    "Elu": lambda node, x: jax.nn.elu(x, node.get("alpha", 1.0)),
    "Erf": lambda node, x: jax.lax.erf(x),
    "Gelu": lambda node, x: jax.nn.gelu(x, approximate=node.get("approximate") == "tanh"),
    "Softplus": lambda node, x: jax.nn.softplus(x),
    "Mish": lambda node, x: jax.nn.mish(x),
    "Sigmoid": lambda node, x: jax.nn.sigmoid(x),
    "Swish": lambda node, x: x * jax.nn.sigmoid(node.get("alpha", 1.0) * x),
    "HardSigmoid": lambda node, x: jnp.clip(
        node.get("alpha", 0.2) * x + node.get("beta", 0.5), 0, 1
    ),
    "HardSwish": lambda node, x: jax.nn.hard_swish(x),
}


def cast_like(node: Node, x: Tensor, like: Tensor) -> Tensor:
    return _cast(node, x, like.dtype)
