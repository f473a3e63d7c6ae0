"""A linear correction of low-quality embeddings, fitted in closed form before training.

Poor frames of all people drift the same ways. A ridge regression from frames to their people's
references undoes that, and carries over to new people better than a map learned by gradient.
"""

import jax.numpy as jnp
from jax import Array

from marn_jax.features.templates import TemplateBatch

# A share of the frames' mean variance, for each dimension per person. A person is one sample,
# however many frames it has: with a fixed ridge, a fit on few people ruins new ones.
_RIDGE = 32
_PRIOR = 0.3  # The regression shrinks toward this multiple of the identity.

# `u @ kernel + bias` estimates a frame's reference, less `centre`, the mean reference.
Correction = dict[str, Array]


def no_correction(size: int, dtype: jnp.dtype) -> Correction:
    zeros = jnp.zeros(size, dtype)
    return {"kernel": jnp.eye(size, dtype=dtype), "bias": zeros, "centre": zeros}


def fit_correction(frames: Array, batch: TemplateBatch) -> Correction:
    """From unit `[B, T, D]` frames to `batch.references`. A subject's templates are adjacent."""
    # Frames that resemble their person count for more, as they will in the pooling.
    weights = batch.mask * jnp.exp(4 * jnp.sum(frames * batch.references[:, None], axis=-1))
    weights /= weights.sum()
    mean = jnp.einsum("bt,btd->d", weights, frames)
    centre = weights.sum(axis=1) @ batch.references
    weighted = weights[..., None] * (frames - mean)
    covariance = jnp.einsum("bti,btj->ij", weighted, frames - mean)
    cross = weighted.sum(axis=1).T @ (batch.references - centre)
    begins = jnp.any(batch.references != jnp.roll(batch.references, 1, axis=0), axis=1)
    people = jnp.maximum(jnp.sum(begins & batch.mask[:, 0]), 1)
    ridge = (_RIDGE * jnp.trace(covariance) / people + 1e-9) * jnp.eye(len(mean))
    kernel = jnp.linalg.solve(covariance + ridge, cross + _PRIOR * ridge)
    return {"kernel": kernel, "bias": -mean @ kernel, "centre": centre}
