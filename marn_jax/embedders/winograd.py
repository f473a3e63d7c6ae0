"""3x3 convolution by Winograd's minimal filtering (Lavin and Gray 2016), for inference on a CPU.

A tile of m x m outputs takes (m + 2)^2 products instead of 9 m^2, and they form plain matrix
products. m = 4 saves most, but magnifies rounding too much for bfloat16, which uses m = 2.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# For each m: the transforms of the input, of the kernel and of the output.
_TRANSFORMS = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}


def transform_kernel(kernel: np.ndarray, precision: str) -> np.ndarray:
    """`[3, 3, in, out]` to `[(m + 2)^2, in, out]`."""
    side = _TRANSFORMS[4 if precision == "float32" else 2][1]
    return np.tensordot(
        np.kron(side, side).astype(np.float32), kernel.reshape(9, *kernel.shape[2:]), 1
    )


def convolve_tiles(
    images: Array, kernel: Array, multiply: Callable[[Array, Array], Array]
) -> Array:
    """The same-size convolution of `[n, H, W, in]` with a transformed kernel."""
    span = round(len(kernel) ** 0.5)
    tile, (count, height, width, channels) = span - 2, images.shape
    inward, _, outward = _TRANSFORMS[tile]
    down, across = -(-height // tile), -(-width // tile)
    padded = jnp.pad(
        images, ((0, 0), (1, down * tile - height + 1), (1, across * tile - width + 1), (0, 0))
    )
    padded = lax.optimization_barrier(padded)
    patches = jnp.stack(
        [
            lax.slice(
                padded,
                (0, i, j, 0),
                (count, i + (down - 1) * tile + 1, j + (across - 1) * tile + 1, channels),
                (1, tile, tile, 1),
            )
            for i in range(span)
            for j in range(span)
        ]
    )
    inputs = jnp.float32(np.kron(inward, inward)) @ patches.reshape(span**2, -1)
    products = multiply(inputs.reshape(span**2, -1, channels), kernel)
    outputs = jnp.float32(np.kron(outward, outward)) @ products.reshape(span**2, -1)
    outputs = outputs.reshape(tile, tile, count, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return outputs.reshape(count, down * tile, across * tile, -1)[:, :height, :width]
