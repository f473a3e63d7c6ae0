"""CAFace: Cluster and Aggregate (Kim, Liu, Jain and Liu 2022)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import AggregatorModule, Pooled, Recipe, unit, zero_dense
from marn_jax.aggregators.frame_norm import FrameNorm
from marn_jax.features.templates import TemplateBatch

_GROUP = 64  # Frames that attend to one another. A longer video's groups share cluster means.
_STYLE, _HEADS = 64, 4


class Caface(AggregatorModule):
    """Frames are assigned by their style s_t to a few clusters, whose means are then weighed.

    s_t = [dense(moments of two middle feature maps); code of |f_t|]
    A = softmax over the centres c_j of attention(c, s)
    F_j = sum_t A_jt u_t / sum_t A_jt,  and S_j likewise of the styles
    r = sum_j softmax_j(mixer([S_j; c_j])) * F_j               for each component
    """

    clusters: int = 4
    blocks: int = 2

    extras = ("style",)
    recipe = Recipe(loss="reference", frames=16, augment=("lengths",))
    takes_chunks = True

    def fit(self, batch: TemplateBatch) -> dict[str, Any]:
        lengths, real = _lengths(batch), batch.mask
        return {"length": jnp.stack([lengths.mean(where=real), lengths.std(where=real)])}

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        styles = self._styles(batch)  # [B, T, 128]
        centres = self.param("centres", nn.initializers.orthogonal(), (self.clusters, 2 * _STYLE))
        assignment, styles = self._assign(styles, centres.astype(styles.dtype), batch.mask)

        assignment /= jnp.maximum(batch.total(assignment), 1e-12)[:, None]  # [B, T, clusters]
        means, summaries = (
            batch.combine("sum", jnp.einsum("btj,btd->bjd", assignment, values))
            for values in (unit(batch.features), styles)
        )
        x = jnp.concatenate([summaries, jnp.broadcast_to(centres, summaries.shape)], axis=-1)
        x += _mlp(nn.LayerNorm(name="cluster_norm")(x).mT, "across_clusters").mT
        x += _mlp(nn.LayerNorm(name="channel_norm")(x), "across_channels")
        importance = nn.softmax(zero_dense(means.shape[-1], "importance")(x), axis=1)
        attention = jnp.einsum("btj,bj->bt", assignment, importance.mean(axis=-1))
        return Pooled(jnp.sum(importance * means, axis=1), attention)

    def _styles(self, batch: TemplateBatch) -> Array:
        moments = FrameNorm(name="style_norm")(batch.extras["style"], batch)
        mean, spread = self.get_variable("constants", "length", (0, 1))
        # Lengths that hardly vary, as those of normalised embeddings, say nothing.
        length = jnp.clip((_lengths(batch) - mean) / (spread + 0.01 * mean), -3, 3)
        angles = length[..., None] * jnp.geomspace(4, 0.1, _STYLE // 2).astype(length.dtype)
        parts = [nn.Dense(_STYLE, name="style")(moments), jnp.sin(angles), jnp.cos(angles)]
        return jnp.concatenate(parts, axis=-1)

    def _assign(self, styles: Array, centres: Array, mask: Array) -> tuple[Array, Array]:
        """The assignment, `[B, T, clusters]`, and the styles after they have met one another."""
        (rows, length), group = mask.shape, min(mask.shape[1], _GROUP)
        spare = ((0, 0), (0, -length % group))
        x = jnp.pad(styles, (*spare, (0, 0))).reshape(-1, group, styles.shape[-1])
        x = jnp.concatenate([x, jnp.broadcast_to(centres, (len(x), *centres.shape))], axis=1)
        visible = jnp.pad(mask, spare).reshape(-1, group)
        visible = jnp.pad(visible, ((0, 0), (0, self.clusters)), constant_values=True)
        for block in range(self.blocks):
            attend = nn.MultiHeadAttention(_HEADS, name=f"attention{block}")
            x += attend(nn.LayerNorm(name=f"attention{block}_norm")(x), mask=visible[:, None, None])
            x += _mlp(nn.LayerNorm(name=f"mlp{block}_norm")(x), f"mlp{block}")
        keys, queries = jnp.split(nn.LayerNorm(name="norm")(x), [group], axis=1)
        size = x.shape[-1]
        logits = nn.Dense(size, name="key")(keys) @ nn.Dense(size, name="query")(queries).mT
        assignment, keys = (
            each.reshape(rows, -1, each.shape[-1])[:, :length]
            for each in (nn.softmax(logits / size**0.5), keys)
        )
        return assignment * mask[..., None], keys


def _lengths(batch: TemplateBatch) -> Array:
    return jnp.sum(batch.features * unit(batch.features), axis=-1)  # Smooth at zero.


def _mlp(x: Array, name: str) -> Array:
    hidden = nn.gelu(nn.Dense(2 * x.shape[-1], name=f"{name}_in")(x))
    return nn.Dense(x.shape[-1], name=f"{name}_out")(hidden)
