"""Convolutions and matrix products, lowered to what is fast on the device at hand."""

from collections.abc import Sequence
from functools import partial, reduce
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from marn_jax.devices import on_accelerator
from marn_jax.errors import require_choice
from marn_jax.kernels.winograd import convolve_tiles, transform_kernel

Pair = tuple[int, int]


def resolve_precision(precision: str) -> str:
    """Turns "auto" into bfloat16 where the hardware has units for it, else float32."""
    require_choice("precision", precision, ("auto", "float32", "bfloat16"))
    if precision != "auto":
        return precision
    cpu = Path("/proc/cpuinfo")
    has_units = on_accelerator() or (cpu.exists() and "avx512_bf16" in cpu.read_text())
    return "bfloat16" if has_units else "float32"


def matmul(left: Array, right: Array, precision: str) -> Array:
    """A product of operands in `precision`, accumulated and returned in float32."""
    return jnp.matmul(
        left.astype(precision),
        right.astype(precision),
        precision=_exactness(precision),
        preferred_element_type=jnp.float32,
    )


def lower_kernel(kernel: np.ndarray, keeps_size: bool, precision: str) -> np.ndarray:
    """A frozen `[h, w, in, out]` kernel in the form that `convolve` runs fastest on.

    `keeps_size` says that its convolution is ungrouped, with stride 1 and padding 1 if 3x3.
    """
    on_cpu = not on_accelerator()
    if on_cpu and keeps_size and kernel.shape[:2] == (3, 3) and min(kernel.shape[2:]) >= 64:
        kernel = transform_kernel(kernel, precision)
    elif on_cpu and kernel.shape[:2] != (1, 1):
        return np.ascontiguousarray(kernel)
    return np.ascontiguousarray(kernel, jnp.dtype(precision))


def convolve(
    images: Array,
    kernel: Array,
    *,
    strides: Pair = (1, 1),
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0)),
    dilation: Pair = (1, 1),
    precision: str = "float32",
) -> Array:
    """`[n, H, W, C]` with `[h, w, C / groups, out]`, or a lowered kernel, to float32."""
    if kernel.ndim == 3:
        return convolve_tiles(images, kernel, partial(matmul, precision=precision))
    height, width, channels_in, channels_out = kernel.shape
    groups = images.shape[-1] // channels_in
    if not on_accelerator():
        if (height, width, groups) == (1, 1, 1):
            picked = jnp.pad(images, ((0, 0), *padding, (0, 0)))[:, :: strides[0], :: strides[1]]
            product = matmul(picked.reshape(-1, channels_in), kernel[0, 0], precision)
            return product.reshape(*picked.shape[:3], channels_out)
        if groups == channels_out and channels_in == 1:
            # Ten times the speed of XLA's grouped convolution.
            taps = _taps(images, (height, width), strides, padding, dilation)
            weights = kernel.reshape(-1, channels_out)
            return reduce(jnp.add, (tap * each for tap, each in zip(taps, weights, strict=True)))
        precision = "float32"  # XLA's CPU convolution does not use bfloat16 units.
    return lax.conv_general_dilated(
        images.astype(precision),
        kernel.astype(precision),
        strides,
        padding,
        rhs_dilation=dilation,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        precision=_exactness(precision),
    ).astype(jnp.float32)


def max_pool(images: Array, window: Pair, strides: Pair, padding: Sequence[Pair]) -> Array:
    """Of `[n, H, W, C]`. On a CPU, maxima of shifted copies are far faster than XLA's own."""
    if not on_accelerator() and max(window) <= 3:
        return reduce(jnp.maximum, _taps(images, window, strides, padding, fill=-np.inf))
    padding = ((0, 0), *padding, (0, 0))
    return lax.reduce_window(images, -np.inf, lax.max, (1, *window, 1), (1, *strides, 1), padding)


def _exactness(precision: str) -> lax.Precision:
    """Accelerators round float32 operands unless told not to."""
    return lax.Precision.HIGHEST if precision == "float32" else lax.Precision.DEFAULT


def _taps(
    images: Array,
    window: Pair,
    strides: Pair,
    padding: Sequence[Pair],
    dilation: Pair = (1, 1),
    fill: float = 0,
) -> list[Array]:
    """For each place in the window, row by row, what every output pixel sees there."""
    padded = jnp.pad(images, ((0, 0), *padding, (0, 0)), constant_values=fill)
    # Without the barrier XLA recomputes the padding and the previous activation for every tap.
    padded = lax.optimization_barrier(padded)
    rows, columns = (padded.shape[1 + a] - (window[a] - 1) * dilation[a] for a in (0, 1))
    return [
        lax.slice(
            padded,
            (0, i * dilation[0], j * dilation[1], 0),
            (len(padded), i * dilation[0] + rows, j * dilation[1] + columns, padded.shape[3]),
            (1, *strides, 1),
        )
        for i in range(window[0])
        for j in range(window[1])
    ]
