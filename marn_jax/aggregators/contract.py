"""What an aggregator takes and gives, and the pieces that most of them share."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, cast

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
    learning_rate: float = 1e-3
    # Parameters under the name "projection" learn at this share of the rate. Left free, a
    # projection leaves the pretrained space and does not carry over to new people.
    projection_rate: float = 1 / 30
    schedule: str = "constant"
    augment: tuple[str, ...] = ()
    frames: int = 32
    fallback: bool = False  # Whether the average is kept instead, unless it is clearly beaten.


class AggregatorModule(nn.Module):
    """A method of aggregation. Its dataclass fields are the config's `model` fields."""

    recipe: ClassVar[Recipe] = Recipe()
    votes: ClassVar[bool] = False  # Whether a classifier on top decides frame by frame.
    # Whether it crosses frames only through the batch's methods, and so can take chunks.
    takes_chunks: ClassVar[bool] = False
    # Whether training gives it `batch.references`, and starts it on a large batch to fit them.
    uses_references: ClassVar[bool] = False

    def __call__(self, batch: TemplateBatch) -> Pooled:
        raise NotImplementedError


def apply_module(module: AggregatorModule, variables: Any, batch: TemplateBatch) -> Pooled:
    """Runs a module on features of any float type."""
    batch = replace(batch, features=batch.features.astype(jnp.float32))
    return cast(Pooled, module.apply(variables, batch))


def unit(vectors: Array) -> Array:
    """Scales the last axis to length 1. Zero stays zero, with a finite gradient."""
    squared = jnp.sum(vectors**2, axis=-1, keepdims=True)
    return vectors / jnp.sqrt(jnp.where(squared > 0, squared, 1))


def uniform_weights(batch: TemplateBatch) -> Array:
    """`[B, T]`: 1/N on each of a template's N real frames."""
    return batch.mask / jnp.maximum(batch.lengths[:, None], 1)


def softmax_over_frames(logits: Array, batch: TemplateBatch) -> Array:
    """Softmax along axis 1 of `[B, T, ...]`. Padding gets zero, as does an empty template."""
    mask = batch.mask.reshape(batch.mask.shape + (1,) * (logits.ndim - 2))
    logits = jnp.where(mask, logits, -1e30)
    peak = batch.combine("max", jax.lax.stop_gradient(logits).max(axis=1))
    powers = jnp.exp(logits - peak[:, None])
    return mask * powers / batch.total(powers)[:, None]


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
