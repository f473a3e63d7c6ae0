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

    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        size = batch.features.shape[-1]
        hidden = self.hidden or size
        lstm = ParallelLstms(1, hidden, self.layers, self.bidirectional, name="lstm")
        states = lstm(unit(batch.features) * size**0.5, batch)[:, :, 0]
        last = [weighted_sum(batch.ends, states[..., :hidden], batch)]
        if self.bidirectional:  # Going backward, a video has been read at its first frame.
            last.append(weighted_sum(batch.starts, states[..., hidden:], batch))
        videos = jnp.maximum(batch.total(batch.starts), 1)[:, None]
        return Pooled(jnp.concatenate(last, axis=-1) / videos)


class OneLayerLstm(Lstm):
    layers: int = 1


class BiLstm(OneLayerLstm):
    bidirectional: bool = True
