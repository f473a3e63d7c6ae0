"""QualityPool, MARN's baseline without context (section 5.3)."""

import flax.linen as nn
import jax.numpy as jnp

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    softmax_over_frames,
    unit,
    zero_dense,
)
from marn_jax.features.templates import TemplateBatch


class QualityPool(AggregatorModule):
    """Two dense layers weigh each component of a frame from that frame alone."""

    hidden: int | None = None  # D unless given.

    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        frames = unit(batch.features)
        size = frames.shape[-1]
        hidden = nn.relu(nn.Dense(self.hidden or size, name="hidden")(frames * size**0.5))
        logits = zero_dense(size, "head")(hidden) if batch.is_video else jnp.zeros_like(frames)
        weights = softmax_over_frames(logits, batch)
        return Pooled(batch.total(weights * frames), weights.mean(axis=-1))
