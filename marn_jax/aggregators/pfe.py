"""PFE: Probabilistic Face Embeddings (Shi and Jain 2019)."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    softmax_over_frames,
    unit,
)
from marn_jax.aggregators.frame_norm import FrameNorm
from marn_jax.features.templates import TemplateBatch

_LEAST_VARIANCE = 1e-6


class Pfe(AggregatorModule):
    """A frame is a Gaussian about u_t, whose variances s_t come from the last feature map.

        mean = sum_t (u_t / s_t) / sum_t (1 / s_t),  variance = min_t s_t

    Its vector is `[mean; variance]`.
    """

    extras = ("last_map",)
    # Its scores differ some 200 times as much as cosines do.
    recipe = Recipe(loss="genuine_score", scale=0.1)
    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        size = batch.features.shape[-1]
        x = nn.Dense(size, use_bias=False, name="hidden")(batch.extras["last_map"])
        x = nn.relu(FrameNorm(name="hidden_norm")(x, batch))
        x = nn.Dense(size, use_bias=False, name="output")(x)
        x = FrameNorm(affine=False, name="output_norm")(x, batch)
        # One scale and one shift serve all components. At D = 512 this start is the paper's, -7.
        gamma = self.param("gamma", nn.initializers.constant(1e-4), ())
        beta = self.param("beta", nn.initializers.constant(math.log(0.47 / size)), ())
        log_variances = jnp.logaddexp(gamma * x + beta, math.log(_LEAST_VARIANCE))

        weights = softmax_over_frames(-log_variances, batch)
        mean = batch.total(weights * unit(batch.features))
        log_precisions = jnp.where(batch.mask[..., None], -log_variances, -30)
        # The derivative of `max` tests for equality, which fails where XLA computes a value twice.
        best = jnp.take_along_axis(log_precisions, log_precisions.argmax(1, keepdims=True), 1)
        variance = jnp.exp(-batch.combine("max", best[:, 0]))
        variance *= batch.lengths[:, None] > 0
        return Pooled(jnp.concatenate([unit(mean), variance], axis=-1), weights.mean(axis=-1))

    def score(self, first: Array, second: Array) -> Array:
        """The mutual likelihood score: `-sum_d (mean_1 - mean_2)^2 / s + log s`, s = s_1 + s_2."""
        mean_1, variance_1 = jnp.split(first[:, None], 2, axis=-1)
        mean_2, variance_2 = jnp.split(second, 2, axis=-1)
        variance = variance_1 + variance_2 + 1e-12  # Padding has none.
        return -jnp.sum((mean_1 - mean_2) ** 2 / variance + jnp.log(variance), axis=-1)
