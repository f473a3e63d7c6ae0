"""C-FAN: the Component-wise Feature Aggregation Network (Gong, Shi and Jain 2019)."""

import flax.linen as nn

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    softmax_over_frames,
    unit,
    zero_dense,
)
from marn_jax.aggregators.frame_norm import FrameNorm
from marn_jax.features.templates import TemplateBatch


class Cfan(AggregatorModule):
    """The embedder's last feature map m_t gives each component of a frame its own quality.

    q_t = dense(BN(m_t)),  r_j = sum_t softmax_t(q_tj) f_tj
    """

    extras = ("last_map",)
    recipe = Recipe(margin=1.0)  # Between unit vectors.
    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        maps = FrameNorm(name="norm")(batch.extras["last_map"], batch)
        weights = softmax_over_frames(zero_dense(batch.features.shape[-1], "quality")(maps), batch)
        return Pooled(unit(batch.total(weights * batch.features)), weights.mean(axis=-1))
