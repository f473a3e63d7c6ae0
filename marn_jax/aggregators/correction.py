"""A linear correction of low-quality embeddings, fitted in closed form before training.

Poor frames of all people drift the same ways. A ridge regression from frames to their people's
references undoes that, and carries over to new people better than a map learned by gradient.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from marn_jax.features.templates import TemplateBatch

# A share of the frames' mean variance, for each dimension per person. A person is one sample,
# however many frames it has: with a fixed ridge, a fit on few people ruins new ones.
_RIDGE = 32
_PRIOR = 0.3  # The regression shrinks toward this multiple of the identity.


class Correction(nn.Module):
    @nn.compact
    def __call__(self, frames: Array, batch: TemplateBatch) -> Array:
        """Unit `[B, T, D]` frames to estimates of their references, less the mean reference."""
        fit = self.variable("constants", "fit", _fit, frames, batch).value
        return frames @ fit["kernel"] + fit["bias"]

    def centred(self, vectors: Array) -> Array:
        """Clean embeddings in the same space."""
        return vectors - self.get_variable("constants", "fit")["centre"]


def _fit(frames: Array, batch: TemplateBatch) -> dict[str, Array]:
    size = frames.shape[-1]
    if batch.references is None:
        return {"kernel": jnp.eye(size), "bias": jnp.zeros(size), "centre": jnp.zeros(size)}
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
    ridge = (_RIDGE * jnp.trace(covariance) / people + 1e-9) * jnp.eye(size)
    kernel = jnp.linalg.solve(covariance + ridge, cross + _PRIOR * ridge)
    return {"kernel": kernel, "bias": -mean @ kernel, "centre": centre}
