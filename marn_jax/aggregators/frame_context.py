"""How each frame relates to the others of its clip, at a cost that is linear in their number."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from marn_jax.features.templates import TemplateBatch

_ANCHORS = 64  # Frames are compared with this many of their clip's.
_DUPLICATE_WIDTH, _OWN_COPY = 0.05, 0.9  # In cosine.
_TEMPERINGS = (0, 0.4, 1)  # The other frames are weighed three ways, from evenly to by quality.


class Neighbours(NamedTuple):
    """Of A anchors: every frame of a short clip, evenly spaced ones of a long."""

    cosines: Array  # [B, T, A]
    copies: Array  # [B, T]: a soft count, at least 1, of the anchors that nearly repeat a frame.
    anchor_weights: Array  # [B, A]: one over their own copies; zero for padding.


def neighbours(frames: Array, batch: TemplateBatch, discount: bool) -> Neighbours:
    """Of unit `[B, T, D]` frames. Without `discount` every frame is its only copy."""
    present = _anchors(batch.mask[..., None].astype(frames.dtype), batch)[..., 0]
    anchors = _anchors(frames, batch)

    def copies(cosines: Array) -> Array:
        if not discount:
            return jnp.ones_like(cosines[..., 0])
        closeness = jnp.exp((cosines - 1) / _DUPLICATE_WIDTH)
        return jnp.maximum(jnp.sum(closeness * present[:, None], axis=-1), 1)

    cosines = frames @ anchors.mT
    return Neighbours(cosines, copies(cosines), present / copies(anchors @ anchors.mT))


def context_cues(
    near: Neighbours, corrected: Array, logits: Array, batch: TemplateBatch
) -> dict[str, Array]:
    """Each `[B, T, 3]`, over the rest of the clip less the frame's own copies.

    A frame of the wrong person may agree with the best frames, but not with most of them.
    """
    qualities, counted = _anchors(logits[..., None], batch), near.anchor_weights[..., None]
    tempered = stop_gradient(qualities) * jnp.array(_TEMPERINGS, logits.dtype)
    weights = counted * nn.softmax(jnp.where(counted > 0, tempered, -1e30), axis=1)
    weights /= jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-20)  # [B, A, 3]
    others = nn.sigmoid((_OWN_COPY - near.cosines) * 100)

    def mean(values: Array) -> Array:
        return ((others * values) @ weights + 1e-5) / (others @ weights + 1e-5)

    agreement = corrected @ _anchors(corrected, batch).mT
    return {
        "raw_agreement": mean(near.cosines),
        "mean_agreement": mean(agreement),
        "best_agreement": jnp.log(mean(jnp.exp(5 * agreement))),  # A soft maximum.
        "lead": logits[..., None] - jnp.sum(weights * qualities, axis=1, keepdims=True),
    }


def _anchors(values: Array, batch: TemplateBatch) -> Array:
    """`[B, T, ...]` to `[B, A, ...]`."""
    length = batch.mask.shape[1]
    places, lengths = jnp.arange(min(_ANCHORS, length)), batch.lengths[:, None]
    spaced = (2 * places + 1) * lengths // (2 * _ANCHORS)
    local = jnp.where(lengths > _ANCHORS, spaced, places) - batch.offsets[:, None]
    here = (places < lengths) & (local >= 0) & (local < length)
    picked = jnp.take_along_axis(values, jnp.clip(local, 0, length - 1)[..., None], axis=1)
    return batch.combine("sum", picked * here[..., None])
