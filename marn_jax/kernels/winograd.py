"""3x3 convolution by Winograd's minimal filtering (Lavin and Gray 2016), for inference on a CPU.

A tile of m x m outputs takes (m + 2)^2 products instead of 9 m^2, and they form plain matrix
products. m = 4 saves most, but magnifies rounding too much for bfloat16, which uses m = 2.
"""

from collections.abc import Callable, Sequence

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

    def shifted(x: Array, axis: int, tiles: int) -> list[Array]:
        """The i-th row or column of every tile, for each i."""
        return [lax.slice_in_dim(x, i, i + (tiles - 1) * tile + 1, tile, axis) for i in range(span)]

    rows = _mix(inward, shifted(lax.optimization_barrier(padded), 1, down), 0)
    inputs = _mix(inward, shifted(rows, 3, across), 1)  # [span, span, n, down, across, in]
    products = multiply(inputs.reshape(span**2, -1, channels), kernel)
    products = products.reshape(span, span, count, down, across, -1)
    columns = _mix(outward, [products[:, j] for j in range(span)], 4)
    outputs = _mix(outward, list(columns), 2)  # [n, down, tile, across, tile, out]
    return outputs.reshape(count, down * tile, across * tile, -1)[:, :height, :width]


def _mix(matrix: Sequence[Sequence[int]], parts: list[Array], axis: int) -> Array:
    """A small sparse matrix times `parts`, as sums, stacked along `axis` and computed once."""
    sums = [sum(c * part for c, part in zip(row, parts, strict=True) if c) for row in matrix]
    return lax.optimization_barrier(jnp.stack(sums, axis))
