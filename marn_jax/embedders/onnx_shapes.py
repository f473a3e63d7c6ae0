"""ONNX operators that make, pick and rearrange elements, in ONNX's own layout."""

import math

import numpy as np

from marn_jax.embedders.onnx_elementwise import cast_like
from marn_jax.embedders.onnx_node import Node, Operator, Tensor, along, library


def _constant(node: Node) -> Tensor:
    [(kind, value)] = node.attributes.items()
    node.require("sparse" not in kind and "string" not in kind, kind)
    return np.asarray(value, np.float32 if "float" in kind else None)


def _constant_of_shape(node: Node, shape: Tensor) -> Tensor:
    return np.full(node.known("shape", shape), node.get("value", np.float32(0)).reshape(()))


def _range(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    bounds = (node.known("bounds", bound.reshape(())) for bound in (start, limit, delta))
    return np.arange(*bounds).astype(start.dtype)


def _dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor = None) -> Tensor:
    axis, block = node.get("axis", 1), node.get("block_size", 0)

    def spread(values: Tensor) -> Tensor:
        values = values.astype(np.float32)
        if block:
            return values.take(np.arange(x.shape[axis]) // block, axis)
        return values.reshape(()) if values.size == 1 else along(values, axis, x.ndim)

    return (x.astype(np.float32) - (0 if zero is None else spread(zero))) * spread(scale)


def _flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _reshape(node: Node, x: Tensor, shape: Tensor = None) -> Tensor:
    sizes = node.known("shape", shape)
    if not node.get("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


def _squeeze(node: Node, x: Tensor, axes: Tensor = None) -> Tensor:
    return x.squeeze(tuple(node.known("axes", axes, ())) or None)


def _unsqueeze(node: Node, x: Tensor, axes: Tensor = None) -> Tensor:
    return library(x).expand_dims(x, np.ravel(node.known("axes", axes)).tolist())


def _expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return library(x).broadcast_to(x, np.broadcast_shapes(x.shape, node.known("shape", shape)))


def _split(node: Node, x: Tensor, split: Tensor = None) -> tuple[Tensor, ...]:
    axis, count = node.get("axis", 0), len(node.outputs)
    # Without sizes the parts are equal, but for a shorter last one.
    sizes = node.known("split", split) or [math.ceil(x.shape[axis] / count)] * count
    return tuple(library(x).split(x, np.cumsum(sizes[:-1]).tolist(), axis))


def _slice(
    node: Node,
    x: Tensor,
    starts: Tensor = None,
    ends: Tensor = None,
    axes: Tensor = None,
    steps: Tensor = None,
) -> Tensor:
    starts, ends = node.known("starts", starts), node.known("ends", ends)
    axes = node.known("axes", axes, range(len(starts)))
    steps = node.known("steps", steps, [1] * len(starts))
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, Python takes nothing and ONNX takes it.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _pad(
    node: Node, x: Tensor, pads: Tensor = None, value: Tensor = None, axes: Tensor = None
) -> Tensor:
    mode, widths = node.get("mode", "constant"), np.zeros((x.ndim, 2), int)
    node.require(mode in ("constant", "edge", "reflect", "wrap"), f"the mode {mode}")
    axes = node.known("axes", axes, list(range(x.ndim)))
    widths[axes] = np.reshape(node.known("pads", pads), (2, -1)).T
    cuts = np.maximum(-widths, 0).tolist()  # A negative width crops.
    node.require(all(np.sum(cuts, axis=1) <= x.shape), "pads that crop more than there is")
    x = x[tuple(slice(before, -after or None) for before, after in cuts)]
    fill = node.get("value", 0) if value is None or not value.size else value.reshape(())
    options = {"constant_values": fill} if mode == "constant" else {}
    return library(x, value).pad(x, np.maximum(widths, 0), mode, **options)


def _require_inside(node: Node, indices: Tensor, sizes: Tensor) -> None:
    """JAX would make up a value where NumPy raises."""
    if library(indices) is np:
        inside = np.less(indices, sizes) & np.greater_equal(indices, np.negative(sizes))
        node.require(inside.all(), "indices out of range")


def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", 0) % x.ndim
    _require_inside(node, indices, x.shape[axis])
    if library(indices) is np and indices.ndim == 0:
        return x[(slice(None),) * axis + (int(indices),)]  # A slice is cheaper than a gather.
    return library(x, indices).take(x, indices, axis)


def _coordinates(node: Node, x: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    """`[..., k]` indices as an index for each of the first k axes."""
    _require_inside(node, indices, x.shape[: indices.shape[-1]])
    return tuple(indices[..., axis] for axis in range(indices.shape[-1]))


def _gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    node.require(not node.get("batch_dims"), "batch_dims")
    return library(x, indices).asarray(x)[_coordinates(node, x, indices)]


def _scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    node.require(node.get("reduction", "none") == "none", "a reduction")
    xp, places = library(x, indices, updates), _coordinates(node, x, indices)
    if xp is not np:
        return xp.asarray(x).at[places].set(updates)
    result = x.copy()
    result[places] = updates
    return result


def _cumulative_sum(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    node.require(not node.get("exclusive") and not node.get("reverse"), "exclusive or reverse")
    return x.cumsum(node.known("axis", axis.reshape(())), x.dtype)


SHAPES: dict[str, Operator] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": lambda node, x: np.array(x.shape, np.int64)[node.get("start") : node.get("end")],
    "Size": lambda node, x: np.array(x.size, np.int64),
    "CastLike": cast_like,
    "DequantizeLinear": _dequantize,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Transpose": lambda node, x: x.transpose(node.get("perm")),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Expand": _expand,
    "Tile": lambda node, x, repeats: library(x).tile(x, node.known("repeats", repeats)),
    "Concat": lambda node, *xs: library(*xs).concatenate(xs, node.get("axis")),
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "CumSum": _cumulative_sum,
}
