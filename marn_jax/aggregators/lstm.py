"""LSTMs whose last output is the template: the baselines of both papers."""

import flax.linen as nn
import jax.numpy as jnp

from marn_jax.aggregators.contract import AggregatorModule, Pooled, unit, weighted_sum
from marn_jax.aggregators.recurrence import ParallelLstms
from marn_jax.features.templates import TemplateBatch


class Lstm(AggregatorModule):
    """Two layers, one direction. Stills go through it too; several videos are averaged."""

    hidden: int | None = None  # D unless given.
    layers: int = 2
    bidirectional: bool = False

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        size = batch.features.shape[-1]
        hidden = self.hidden or size
        lstm = ParallelLstms(1, hidden, self.layers, self.bidirectional, name="lstm")
        states = lstm(unit(batch.features) * size**0.5, batch)[:, :, 0]
        ends = batch.mask & jnp.roll(batch.starts | ~batch.mask, -1, axis=1)
        # The backward direction has read a whole video when it reaches that video's first frame.
        last = [
            weighted_sum(ends, states[..., :hidden]),
            weighted_sum(batch.starts, states[..., hidden:]),
        ]
        videos = jnp.maximum(batch.starts.sum(axis=1, keepdims=True), 1)
        return Pooled(jnp.concatenate(last, axis=-1) / videos)


class OneLayerLstm(Lstm):
    layers: int = 1


class BiLstm(OneLayerLstm):
    bidirectional: bool = True
