"""Attentive temporal pooling (Wildest Faces, Yucel et al. 2018, section 4)."""

import flax.linen as nn
import jax.numpy as jnp

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    projection,
    softmax_over_frames,
)
from marn_jax.features.templates import TemplateBatch


class AttentivePool(AggregatorModule):
    """K attention rows pool the raw embeddings, and each component keeps its largest value."""

    modes: int = 8  # K
    # The paper's dense layer is its classifier. For unseen people a projection takes its place.
    project: bool = True

    recipe = Recipe(loss="contrastive")
    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        rows = nn.Dense(self.modes, False, kernel_init=nn.initializers.xavier_normal(), name="rows")
        weights = softmax_over_frames(rows(batch.features), batch)  # (1): [B, T, K]
        pooled = batch.combine("sum", jnp.einsum("btk,btd->bkd", weights, batch.features))  # (2)
        vectors = pooled.max(axis=1)
        if self.project:
            vectors = projection(vectors.shape[-1])(vectors)
        return Pooled(vectors, weights.mean(axis=-1))
