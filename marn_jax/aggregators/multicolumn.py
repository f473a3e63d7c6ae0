"""Multicolumn Networks (Xie and Zisserman 2018)."""

import flax.linen as nn
import jax.numpy as jnp

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    softmax_over_frames,
    weighted_sum,
    zero_dense,
)
from marn_jax.features.templates import TemplateBatch


class Multicolumn(AggregatorModule):
    """A frame's weight is its visual quality times its relevance to the quality-weighted mean."""

    recipe = Recipe(loss="contrastive", learning_rate=1e-2)
    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        frames = batch.features
        # A softmax of log-sigmoids is the sigmoids over their sum, and cannot divide by zero.
        visual = nn.log_sigmoid(zero_dense(1, "visual")(frames)[..., 0])
        mean = weighted_sum(softmax_over_frames(visual, batch), frames, batch)
        joined = jnp.concatenate([frames, jnp.broadcast_to(mean[:, None], frames.shape)], axis=-1)
        content = nn.log_sigmoid(zero_dense(1, "content")(joined)[..., 0])
        weights = softmax_over_frames(visual + content, batch)
        return Pooled(weighted_sum(weights, frames, batch), weights)
