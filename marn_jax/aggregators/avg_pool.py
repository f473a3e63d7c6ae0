"""Averages: the baselines that need no training, and the control for a learned projection."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    projection,
    softmax_over_frames,
    uniform_weights,
    unit,
    weighted_sum,
)
from marn_jax.features.templates import TemplateBatch


class AvgPool(AggregatorModule):
    """The mean of unit embeddings."""

    takes_chunks = True

    def __call__(self, batch: TemplateBatch) -> Pooled:
        weights = uniform_weights(batch)
        return Pooled(weighted_sum(weights, unit(batch.features), batch), weights)


class AvgPoolRaw(AggregatorModule):
    """The mean of raw embeddings, in which longer ones count for more."""

    takes_chunks = True

    def __call__(self, batch: TemplateBatch) -> Pooled:
        weights = uniform_weights(batch)
        return Pooled(weighted_sum(weights, batch.features, batch), weights)


class AvgPoolMedia(AggregatorModule):
    """IJB-B and IJB-C's usual pooling: the mean of each medium's mean, so a video counts once."""

    weigh_by: str = ""  # An extra that each embedding is multiplied by, such as "confidence".

    @property
    def extras(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.weigh_by,) if self.weigh_by else ()

    def __call__(self, batch: TemplateBatch) -> Pooled:
        times = jnp.arange(batch.mask.shape[1])
        first = jax.lax.cummax(jnp.where(batch.starts, times, 0), axis=1)
        last = jax.lax.cummin(jnp.where(batch.ends, times, len(times)), axis=1, reverse=True)
        frames = batch.features
        weights = softmax_over_frames(-jnp.log(last - first + 1), batch).astype(frames.dtype)
        if self.weigh_by:
            frames *= batch.extras[self.weigh_by].reshape(*weights.shape, -1)
        return Pooled(weighted_sum(weights, frames, batch), weights)


class ProjectedMean(AggregatorModule):
    """The mean of unit embeddings after MARN's projection: MARN without its attention."""

    recipe = Recipe(loss="contrastive")
    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        mean, weights, _ = AvgPool()(batch)
        return Pooled(projection(mean.shape[-1])(mean), weights)


class MajorityVote(AvgPoolRaw):
    """Wildest Faces' baseline: a classifier of single frames, whose decisions are counted."""

    recipe = Recipe(loss="classification", frames=1)
    votes = True
