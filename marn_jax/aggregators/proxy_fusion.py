"""ProxyFusion (Jawade et al. 2024)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    softmax_over_frames,
    uniform_weights,
    unit,
    weighted_sum,
)
from marn_jax.errors import InputError
from marn_jax.features.templates import TemplateBatch


class ProxyFusion(AggregatorModule):
    """The proxies most relevant to a template choose the experts that pool it.

    Videos use the paper's probe proxies, and stills its gallery proxies.
    """

    experts: int = 11
    selected: int = 4

    recipe = Recipe(loss="contrastive")
    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        if not self.selected <= self.experts > 1:
            raise InputError("model.experts must be at least 2, and at least model.selected")
        frames, size = batch.features, batch.features.shape[-1]
        both = self.param("proxies", nn.initializers.normal(size**-0.5), (2, self.experts, size))
        proxies = both[int(batch.is_video)]
        reduce = nn.Dense(self.experts - 1, use_bias=False, name="relevance")
        directions = unit(reduce(proxies))
        relevance = batch.total(unit(reduce(frames))) @ directions.T  # [B, experts]
        chosen = jax.lax.top_k(relevance, self.selected)[1]

        uniform = uniform_weights(batch)
        mean = weighted_sum(uniform, frames, batch)
        variance = weighted_sum(uniform, (frames - mean[:, None]) ** 2, batch)
        centres = self._experts(jnp.concatenate([mean, variance], axis=-1), proxies)
        centres = jnp.take_along_axis(centres, chosen[..., None], axis=1)
        weights = softmax_over_frames(jnp.einsum("btd,bkd->btk", frames, centres), batch)
        vectors = batch.combine("sum", jnp.einsum("btk,btd->bkd", weights, unit(frames)))

        # The corners of a regular simplex have cosines of -1/(n-1) with one another.
        simplex = (self.experts * jnp.eye(self.experts) - 1) / (self.experts - 1)
        penalty = 0.01 * jnp.sum((directions @ directions.T - simplex) ** 2) / self.experts
        return Pooled(vectors.reshape(len(vectors), -1), weights.mean(axis=-1), penalty)

    def _experts(self, statistics: Array, proxies: Array) -> Array:
        """Each expert's MLP (3D, 2D, 2D, D) on `[mean; variance; its proxy]`: `[B, experts, D]`."""
        size, rows = proxies.shape[-1], (self.experts, len(statistics))
        x = jnp.concatenate(
            [
                jnp.broadcast_to(statistics, (*rows, 2 * size)),
                jnp.broadcast_to(proxies[:, None], (*rows, size)),
            ],
            axis=-1,
        )
        for layer, width in enumerate((2 * size, 2 * size, size)):
            start = nn.initializers.he_normal(batch_axis=0) if layer < 2 else nn.initializers.zeros
            kernel = self.param(f"kernel{layer}", start, (self.experts, x.shape[-1], width))
            bias = self.param(f"bias{layer}", nn.initializers.zeros, (self.experts, 1, width))
            x = (nn.leaky_relu(x) if layer else x) @ kernel + bias
        return x.swapaxes(0, 1)
