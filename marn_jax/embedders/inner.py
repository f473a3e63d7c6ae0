"""Extras from an embedder's inner layers. A whole feature map is too large to keep for a frame."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array

from marn_jax.errors import InputError

Moments = Sequence[Array]  # `map_moments` of the last feature map of each stage, in order.


def map_moments(maps: Array) -> Array:
    """`[n, H, W, C]` to each channel's mean and standard deviation, `[n, 2, C]`."""
    return jnp.stack([maps.mean(axis=(1, 2)), maps.std(axis=(1, 2))], axis=1)


def _last_map(stages: Moments) -> Array:
    """The mean of each channel of the last feature map."""
    return stages[-1][:, 0]


def _style(stages: Moments) -> Array:
    """The channels' means and spreads at a half and a quarter of the crop's size, as in CAFace."""
    return jnp.concatenate([stage.reshape(len(stage), -1) for stage in stages[:2]], axis=1)


INNER_EXTRAS: dict[str, Callable[[Moments], Array]] = {"last_map": _last_map, "style": _style}


def inner_extras(stages: Moments) -> dict[str, Array]:
    if len(stages) < 2:
        raise InputError(
            f"{' and '.join(INNER_EXTRAS)} need an embedder with feature maps of two sizes, as a "
            "CNN has; choose another embedder, or a method that needs neither"
        )
    return {name: extra(stages) for name, extra in INNER_EXTRAS.items()}
