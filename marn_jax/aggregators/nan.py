"""The Neural Aggregation Network (Yang et al. 2017)."""

import flax.linen as nn
import jax.numpy as jnp

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    softmax_over_frames,
    unit,
    weighted_sum,
    zero_dense,
)
from marn_jax.features.templates import TemplateBatch


class Nan(AggregatorModule):
    """Two attention blocks: the first one's result becomes the second one's query."""

    recipe = Recipe(loss="contrastive", learning_rate=3e-2)
    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        frames = unit(batch.features)
        size = frames.shape[-1]
        query = self.param("query", nn.initializers.zeros, (size,))
        first = weighted_sum(softmax_over_frames(frames @ query, batch), frames, batch)
        query = jnp.tanh(zero_dense(size, "transfer")(first))
        weights = softmax_over_frames(jnp.sum(frames * query[:, None], axis=-1), batch)
        return Pooled(weighted_sum(weights, frames, batch), weights)
