"""Batch norm for the frames of padded templates."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from marn_jax.features.templates import TemplateBatch


class FrameNorm(nn.Module):
    """Of `[B, T, C]`, over the real frames of a step's videos.

    Its stills get the running statistics, as they will in a test. Normalised apart, they would
    lose what tells them from the videos.
    """

    affine: bool = True

    @nn.compact
    def __call__(self, x: Array, batch: TemplateBatch) -> Array:
        updates = batch.training and batch.leads
        steps = self.variable("batch_stats", "steps", jnp.zeros, ())
        # A plain mean at first, or an initial variance of 1 would long drown a small true one.
        momentum: Any = jnp.minimum(steps.value / (steps.value + 1), 0.9)
        if updates and not self.is_initializing():
            steps.value += 1
        norm = nn.BatchNorm(
            not updates, momentum=momentum, use_bias=self.affine, use_scale=self.affine, name="norm"
        )
        return norm(x, mask=(batch.mask | ~batch.mask.any())[..., None])
