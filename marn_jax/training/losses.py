"""Losses over a batch of S subjects with M templates each.

`vectors` is `[S, M, E]`. `sources` is `[S, M]`, and -1 marks a template that is absent. Two
templates of one source never form a pair.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from marn_jax.aggregators.contract import unit

Logged = tuple[Array, dict[str, Array]]


def triplet_loss(vectors: Array, sources: Array, margin: float) -> Logged:
    """MARN's loss (section 4.3): `[|a - p|^2 - |a - n|^2 + margin]+`, where that is not zero."""
    positive, negative = _pairs(sources)
    squares = jnp.sum(vectors**2, axis=-1)
    distances = squares[:, :, None, None] + squares - 2 * _products(vectors)
    # Axes: subject, anchor, positive, the negative's subject, negative.
    excess = _own(distances)[..., None, None] - distances[:, :, None] + margin
    valid = positive[..., None, None] & negative[:, :, None]
    hard = valid & ~(excess <= 0)  # Written so that a NaN shows in the loss.
    loss = jnp.sum(jnp.where(hard, excess, 0)) / jnp.maximum(hard.sum(), 1)
    return loss, {"active_triplets": hard.sum() / jnp.maximum(valid.sum(), 1)}


def contrastive_loss(vectors: Array, sources: Array, is_video: Array, scale: float) -> Logged:
    """A softmax over scaled cosines, in which a positive competes with negatives of its own kind.

    So clip to clip and clip to still are two searches, which count equally. `is_video` is `[M]`.
    """
    positive, negative = _pairs(sources)
    logits = scale * _products(unit(vectors))
    anchors = is_video | ~is_video.any()
    losses = []
    for kind in (is_video, ~is_video):
        rivals = jax.nn.logsumexp(jnp.where(negative & kind, logits, -1e30), axis=(2, 3))
        pairs = positive & anchors[:, None] & kind
        each = jax.nn.softplus(rivals[..., None] - _own(logits))
        losses.append(jnp.sum(each * pairs) / jnp.maximum(pairs.sum(), 1))
    return losses[0] + losses[1], {}


def classification_loss(logits: Array, sources: Array, classes: Array) -> Logged:
    """Cross-entropy of `[S, M, classes]` logits against each subject's class, `[S]`."""
    labels = jnp.broadcast_to(classes[:, None], sources.shape)
    weights = (sources >= 0) / jnp.maximum(jnp.sum(sources >= 0), 1)
    each = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return jnp.sum(each * weights), {"accuracy": jnp.sum((logits.argmax(-1) == labels) * weights)}


def _products(vectors: Array) -> Array:
    return jnp.einsum("ame,bne->ambn", vectors, vectors)


def _own(pairwise: Array) -> Array:
    """The pairs within each subject: `[S, M, S, M]` to `[S, M, M]`."""
    return jnp.einsum("aman->amn", pairwise)


def _pairs(sources: Array) -> tuple[Array, Array]:
    """Which pairs are positives, `[S, M, M]`, and which are negatives, `[S, M, S, M]`."""
    present = sources >= 0
    allowed = present[:, :, None, None] & present & (sources[:, :, None, None] != sources)
    return _own(allowed) > 0, allowed & ~jnp.eye(len(sources), dtype=bool)[:, None, :, None]
