"""What an aggregator takes and gives, and the pieces that most of them share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.features.templates import TemplateBatch


class Pooled(NamedTuple):
    vectors: Array  # [B, E], for any E; zero for a template with no frames.
    attention: Array | None = None  # [B, T], summing to 1 over real frames.
    penalty: Array | float = 0.0  # Added to the training loss.


@dataclass(frozen=True)
class Recipe:
    """How a method trains unless the config's `train` section says otherwise."""

    loss: str = "triplet"
    margin: float = 3.0  # Of the triplet loss.
    scale: float = 20.0  # Of the contrastive loss's scores.
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    # Parameters under the name "projection" learn at this multiple of the rate. Left free, a
    # projection leaves the pretrained space and does not carry over to new people.
    projection_rate: float = 1 / 30
    group_rates: Mapping[str, float] = field(default_factory=dict)  # Likewise, for other names.
    schedule: str = "constant"
    warmup: int | None = None  # Steps; else a twentieth of a cosine, or none.
    weight_decay: float = 0.0
    clip_norm: float = 0.0  # Of the whole gradient; 0 leaves it.
    augment: tuple[str, ...] = ()
    frames: int = 32
    fallback: bool = False  # Whether the average is kept instead, unless it is clearly beaten.


class AggregatorModule(nn.Module):
    """A method of aggregation. Its dataclass fields are the config's `model` fields."""

    recipe: ClassVar[Recipe] = Recipe()
    extras: ClassVar[tuple[str, ...]] = ()  # The names that it reads in `batch.extras`.
    votes: ClassVar[bool] = False  # Whether a classifier on top decides frame by frame.
    # Whether it crosses frames only through the batch's methods, and so can take chunks.
    takes_chunks: ClassVar[bool] = False
    uses_references: ClassVar[bool] = False  # Whether training gives it `batch.references`.

    def __call__(self, batch: TemplateBatch) -> Pooled:
        raise NotImplementedError

    def score(self, first: Array, second: Array) -> Array:
        """`[n, E]` probes and `[m, E]` gallery vectors to `[n, m]`; higher is more alike."""
        return unit(first) @ unit(second).T

    def fit(self, batch: TemplateBatch) -> dict[str, Any]:
        """The "constants" collection, from one large batch before the first step."""
        return {}


def unit(vectors: Array) -> Array:
    """Scales the last axis to length 1. Zero stays zero, with a finite gradient."""
    squared = jnp.sum(vectors**2, axis=-1, keepdims=True)
    return vectors / jnp.sqrt(jnp.where(squared > 0, squared, 1))


def uniform_weights(batch: TemplateBatch) -> Array:
    """`[B, T]`: 1/N on each of a template's N real frames."""
    return (batch.mask / jnp.maximum(batch.lengths[:, None], 1)).astype(batch.features.dtype)


def softmax_over_frames(logits: Array, batch: TemplateBatch) -> Array:
    """Softmax along axis 1 of `[B, T, ...]`. Padding gets zero, as does an empty template."""
    mask = batch.mask.reshape(batch.mask.shape + (1,) * (logits.ndim - 2))
    dtype, logits = logits.dtype, jnp.where(mask, logits.astype(jnp.float32), -1e30)
    peak = batch.combine("max", jax.lax.stop_gradient(logits).max(axis=1))
    powers = jnp.exp(logits - peak[:, None])
    return (mask * powers / batch.total(powers)[:, None]).astype(dtype)


def weighted_sum(weights: Array, frames: Array, batch: TemplateBatch) -> Array:
    """`[B, T]` and `[B, T, D]` to `[B, D]`."""
    return batch.total(weights[..., None] * frames)


def identity_init(key: Array, shape: Any, dtype: Any = jnp.float32) -> Array:
    return jnp.eye(shape[0], shape[1], dtype=dtype)


def projection(size: int, kernel_init: Any = identity_init) -> nn.Dense:
    """A slowly learning linear map that starts as the identity."""
    return nn.Dense(size, use_bias=False, kernel_init=kernel_init, name="projection")


def zero_dense(size: int, name: str) -> nn.Dense:
    """A layer that starts silent, so that a model starts as an average."""
    return nn.Dense(size, kernel_init=nn.initializers.zeros, name=name)
