"""ONNX's convolution, pooling and resizing. They take and give channels-last tensors."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from marn_jax.embedders.onnx_node import Node, Operator, Tensor, along, is_float, library
from marn_jax.kernels.convolution import convolve, max_pool


def _also_in_one_dimension(operator: Operator) -> Operator:
    """Runs `[n, W, C]` as an image of one row."""

    def lifted(node: Node, x: Tensor, *weights: Tensor) -> Tensor:
        node.require(x.ndim in (3, 4), f"{x.ndim - 2} spatial dimensions")
        if x.ndim == 4:
            return operator(node, x, *weights)
        before, after = node.get("pads", (0, 0))
        row = {k: [1, *v] for k in ("kernel_shape", "strides", "dilations") if (v := node.get(k))}
        attributes = node.attributes | row | {"pads": [0, before, 0, after]}
        return operator(replace(node, attributes=attributes), x[:, None], *weights)[:, 0]

    return lifted


def _geometry(node: Node, x: Tensor, window: Any) -> tuple[Any, Any, list[int], Any]:
    """Strides, dilation, the window's dilated size, and (before, after) padding of each axis."""
    strides, dilation = (tuple(node.get(name, (1, 1))) for name in ("strides", "dilations"))
    reach = [(size - 1) * gap + 1 for size, gap in zip(window, dilation, strict=True)]
    mode = node.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        rule = "SAME" if mode == "SAME_UPPER" else "SAME_LOWER"
        padding = tuple(lax.padtype_to_pads(x.shape[1:3], reach, strides, rule))
        return strides, dilation, reach, padding
    top, left, bottom, right = node.get("pads", (0, 0, 0, 0))
    return strides, dilation, reach, ((top, bottom), (left, right))


def _conv(node: Node, x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
    """Import lowers a constant 2-D kernel, and records the shape that it had."""
    shape = node.get("lowered_from")
    if shape is None:
        kernel = kernel if kernel.ndim == 4 else kernel[:, :, None]
        shape, kernel = kernel.shape, kernel.transpose(2, 3, 1, 0)
    if x.shape[-1] != shape[1] * node.get("group", 1):
        raise ValueError(f"it takes {shape[1] * node.get('group', 1)} channels")
    strides, dilation, _, padding = _geometry(node, x, shape[2:])
    result = convolve(
        x, kernel, strides=strides, padding=padding, dilation=dilation, precision=node.precision
    )
    return result if bias is None else result + bias


def _pool(node: Node, x: Tensor) -> Tensor:
    node.require(not any(node.outputs[1:]), "indices as an output")
    node.require(is_float(x), "integers")
    x, window = x.astype(np.float32), node.get("kernel_shape")
    strides, dilation, reach, padding = _geometry(node, x, window)
    overhang = [(0, 0), (0, 0)]
    if node.get("ceil_mode"):
        for axis, (before, after) in enumerate(padding):
            size = x.shape[1 + axis]
            extra = -(size + before + after - reach[axis]) % strides[axis]
            # A window may hang over the edge, but may not start beyond it.
            overhang[axis] = (0, extra if after + extra < reach[axis] else 0)

    def reduce(values: Tensor, start: float, combine: Operator, pads: Any) -> Tensor:
        geometry = (1, *window, 1), (1, *strides, 1), ((0, 0), *pads, (0, 0))
        return lax.reduce_window(values, start, combine, *geometry, None, (1, *dilation, 1))

    total = np.add(padding, overhang).tolist()
    if node.operator == "MaxPool":
        if dilation == (1, 1):
            return max_pool(x, window, strides, total)
        return reduce(x, -np.inf, lax.max, total)
    counted = jnp.pad(
        jnp.ones((1, *x.shape[1:3], 1)),
        ((0, 0), *padding, (0, 0)),
        constant_values=node.get("count_include_pad", 0),
    )
    return reduce(x, 0.0, lax.add, total) / reduce(counted, 0.0, lax.add, overhang)


def _resize(node: Node, x: Tensor, *settings: Tensor) -> Tensor:
    """Also Upsample. Each axis is resampled alone, at places that are known while tracing."""
    # From opset 11 a region comes first, which only tf_crop_and_resize reads.
    scales, sizes, *_ = (*(settings[1:] if node.opset >= 11 else settings), None, None)
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    node.require(policy == "stretch", "keep_aspect_ratio_policy")
    node.require(not node.get("antialias"), "antialias")
    held = [0, x.ndim - 1, *range(1, x.ndim - 1)]  # Where each of ONNX's axes lies.
    axes = [held[axis] for axis in node.get("axes", range(x.ndim))]
    lengths = np.array([x.shape[axis] for axis in axes])
    if sizes := node.known("sizes", sizes):
        scales = sizes / lengths
    else:
        scales = node.known("scales", scales)
        node.require(scales, "neither scales nor sizes")
        # In float32, as the file means it: a scale of 0.7 makes 7 of 10.
        sizes = (np.array(scales, np.float32) * lengths.astype(np.float32)).astype(int).tolist()
    for axis, size, scale in zip(axes, sizes, scales, strict=True):
        places = _source_places(node, x.shape[axis], size, scale)
        if node.get("mode", "nearest") == "nearest":
            x = _nearest(node, x, axis, places, scale)
        elif scale != 1:
            x = _interpolated(node, x, axis, places)
    return x


def _source_places(node: Node, length: int, size: int, scale: float) -> np.ndarray:
    """Where each of `size` new elements lies among `length` old ones."""
    default = "half_pixel" if node.opset >= 11 else "asymmetric"
    mode, index = node.get("coordinate_transformation_mode", default), np.arange(size)
    centred = (index + 0.5) / scale - 0.5
    rules = {
        "asymmetric": index / scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (length - size / scale) / 2,
        "pytorch_half_pixel": centred if size > 1 else np.zeros(size),
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": index * (length - 1) / max(size - 1, 1),
    }
    node.require(mode in rules, f"the coordinates {mode}")
    # ONNX's reference and ONNX Runtime disagree on where the last corner then is.
    is_whole = abs(length * scale - size) < 1e-3
    node.require(is_whole or mode != "align_corners", "align_corners and a fractional size")
    return rules[mode].round(9)  # So that a tie stays one.


def _nearest(node: Node, x: Tensor, axis: int, places: np.ndarray, scale: float) -> Tensor:
    rounded = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - 0.5),
        "round_prefer_ceil": np.floor(places + 0.5),
    }
    former = "floor" if scale >= 1 else "ceil"
    mode = node.get("nearest_mode", "round_prefer_floor" if node.opset >= 11 else former)
    length = x.shape[axis]
    picked, times = rounded[mode].clip(0, length - 1).astype(int), len(places) // length
    if np.array_equal(picked, np.arange(length).repeat(times)):
        return x if times == 1 else x.repeat(times, axis)  # Cheaper than a gather.
    return x.take(picked, axis)


def _interpolated(node: Node, x: Tensor, axis: int, places: np.ndarray) -> Tensor:
    mode, last = node.get("mode"), x.shape[axis] - 1
    node.require(mode in ("linear", "cubic") and is_float(x), f"the mode {mode} on {x.dtype}")
    offsets = np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2])
    taps = np.floor(places).astype(int) + offsets[:, None]  # [taps, size]
    distance = abs(taps - places)
    if mode == "linear":
        weights = 1 - distance
    else:  # Keys's cubic convolution.
        a = node.get("cubic_coeff_a", -0.75)
        near = np.polyval([a + 2, -(a + 3), 0, 1], distance)
        weights = np.where(distance <= 1, near, a * np.polyval([1, -5, 8, -4], distance))
    if node.get("exclude_outside"):
        weights *= (taps >= 0) & (taps <= last)
        weights /= weights.sum(axis=0)
    return sum(
        library(x).take(x, tap, axis) * along(weight, axis, x.ndim)
        for tap, weight in zip(taps.clip(0, last), weights.astype(np.float32), strict=True)
    )


SPATIAL: dict[str, Operator] = {
    "Conv": _also_in_one_dimension(_conv),
    "MaxPool": _also_in_one_dimension(_pool),
    "AveragePool": _also_in_one_dimension(_pool),
    "GlobalAveragePool": lambda node, x: x.mean(tuple(range(1, x.ndim - 1)), keepdims=True),
    "GlobalMaxPool": lambda node, x: x.max(tuple(range(1, x.ndim - 1)), keepdims=True),
    "Resize": _resize,
    "Upsample": _resize,
}
