"""ONNX's products, attention, norms and reductions, in ONNX's own layout."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.embedders.onnx_node import Node, Operator, Tensor, along, is_float, library
from marn_jax.kernels.convolution import matmul


def _product(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if library(a, b) is np or not is_float(a):
        return a @ b  # Constants are multiplied once, so they keep their precision.
    return matmul(a, b, node.precision)


def _gemm(node: Node, a: Tensor, b: Tensor, c: Tensor = None) -> Tensor:
    node.require(is_float(a), "integers")
    a = a.swapaxes(-1, -2) if node.get("transA") and a.ndim > 1 else a
    b = b.T if node.get("transB") else b
    product = node.get("alpha", 1.0) * _product(node, a, b)
    beta = node.get("beta", 1.0)
    return product if c is None or beta == 0 else product + beta * c


def _einsum(node: Node, *xs: Tensor) -> Tensor:
    exact = "highest" if node.precision == "float32" else None
    return jnp.einsum(node.get("equation").replace(" ", ""), *xs, precision=exact)


def _softmax(node: Node, x: Tensor) -> Tensor:
    if node.opset >= 13:
        return jax.nn.softmax(x, node.get("axis", -1))
    # Older opsets normalise over the axis and all that follow it.
    return jax.nn.softmax(x, _axes_from(node.get("axis", 1), x))


def _attention(
    node: Node, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None, *cache: Tensor
) -> Tensor:
    """softmax(q k' scale + mask) v, of `[n, heads, tokens, D]` or `[n, tokens, heads * D]`."""
    node.require(all(each is None for each in cache), "a key-value cache")
    node.require(not any(node.outputs[1:]), "more than one output")
    for name in ("is_causal", "softcap"):
        node.require(not node.get(name), name)
    for name in ("left_window_size", "right_window_size"):
        node.require(node.get(name, -1) == -1, name)

    def split_heads(x: Tensor, heads: str) -> Tensor:
        return x.reshape(*x.shape[:2], node.get(heads), -1).swapaxes(1, 2)

    is_merged = q.ndim == 3
    if is_merged:
        q = split_heads(q, "q_num_heads")
        k, v = split_heads(k, "kv_num_heads"), split_heads(v, "kv_num_heads")
    node.require(q.shape[1] == k.shape[1], "grouped queries")
    scores = _product(node, q, k.swapaxes(2, 3)) * node.get("scale", q.shape[-1] ** -0.5)
    if mask is None:
        weights = jax.nn.softmax(scores)
    else:
        node.require(mask.shape[-1] == k.shape[2], "a mask shorter than the keys")
        scores += jnp.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        weights = jax.nn.softmax(scores, where=scores > -np.inf)  # A fully masked row gives 0.
    result = _product(node, weights, v)
    return result.swapaxes(1, 2).reshape(len(q), q.shape[2], -1) if is_merged else result


def _axes_from(first: int, x: Tensor) -> tuple[int, ...]:
    return tuple(range(first % x.ndim, x.ndim))


def _standardised(node: Node, x: Tensor, first_axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the inverse standard deviation, over that axis and those after it."""
    x, axes = x.astype(np.float32), _axes_from(first_axis, x)
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    inverse = jax.lax.rsqrt((centred**2).mean(axes, keepdims=True) + node.get("epsilon", 1e-5))
    return centred * inverse, mean, inverse


def _layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor = None) -> tuple[Tensor, ...]:
    x, mean, inverse = _standardised(node, x, node.get("axis", -1))
    return x * scale if bias is None else x * scale + bias, mean, inverse


def _group_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """An instance norm has a group for each channel. Opset 18 has a scale for each group."""
    groups = x.reshape(len(x), node.get("num_groups", x.shape[1]), -1)
    scale, bias = (along(p.repeat(x.shape[1] // len(p)), 1, x.ndim) for p in (scale, bias))
    return _standardised(node, groups, 2)[0].reshape(x.shape) * scale + bias


def _rms_norm(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    power = (x.astype(np.float32) ** 2).mean(_axes_from(node.get("axis", -1), x), keepdims=True)
    return x * jax.lax.rsqrt(power + node.get("epsilon", 1e-5)) * scale


def _lp_norm(node: Node, x: Tensor) -> Tensor:
    length = jnp.linalg.norm(x, node.get("p", 2), node.get("axis", -1), keepdims=True)
    return x / jnp.where(length > 0, length, 1)


def scale_and_shift(node: Node, *parameters: Tensor) -> tuple[Tensor, Tensor]:
    """What a batch norm's gain, offset, mean and variance come to at inference."""
    node.require(not node.get("training_mode") and not any(node.outputs[1:]), "training_mode")
    node.require(all(each.ndim == 1 for each in parameters), "statistics for each position")
    gain, offset, mean, variance = (each.astype(np.float32) for each in parameters)
    scale = gain / library(variance).sqrt(variance + node.get("epsilon", 1e-5))
    return scale, offset - mean * scale


def _batch_norm(node: Node, x: Tensor, *parameters: Tensor) -> Tensor:
    """Import has reduced the parameters to two, unless the graph computes them."""
    scale, shift = parameters if len(parameters) == 2 else scale_and_shift(node, *parameters)
    return x * along(scale, 1, x.ndim) + along(shift, 1, x.ndim)


def _reduction(reduce: Callable[..., Tensor]) -> Operator:
    def operator(node: Node, x: Tensor, axes: Tensor = None) -> Tensor:
        chosen = tuple(np.ravel(node.known("axes", axes, ())).tolist())
        if not chosen and not node.get("noop_with_empty_axes"):
            chosen = tuple(range(x.ndim))
        keepdims = bool(node.get("keepdims", 1))
        return reduce(x, axis=chosen, keepdims=keepdims).astype(x.dtype)

    return operator


def _limits(x: Tensor) -> tuple[Any, Any]:
    """The least and greatest values of its type, which are what nothing reduces to."""
    if x.dtype == bool:
        return False, True
    return (-np.inf, np.inf) if is_float(x) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


REDUCTIONS: dict[str, Operator] = {
    "ReduceMean": _reduction(lambda x, **over: x.mean(**over)),
    "ReduceSum": _reduction(lambda x, **over: x.sum(**over)),
    "ReduceProd": _reduction(lambda x, **over: x.prod(**over)),
    "ReduceMax": _reduction(lambda x, **over: x.max(**over, initial=_limits(x)[0])),
    "ReduceMin": _reduction(lambda x, **over: x.min(**over, initial=_limits(x)[1])),
    "ReduceSumSquare": _reduction(lambda x, **over: (x * x).sum(**over)),
    "ReduceL2": _reduction(lambda x, **over: library(x).sqrt((x * x).sum(**over))),
}

PRODUCTS: dict[str, Operator] = {
    "Gemm": _gemm,
    "MatMul": _product,
    "Einsum": _einsum,
    "Attention": _attention,
}

NORMS: dict[str, Operator] = {
    "Softmax": _softmax,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "RMSNormalization": _rms_norm,
    "LpNormalization": _lp_norm,
}
