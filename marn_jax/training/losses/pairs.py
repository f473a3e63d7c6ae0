"""Losses that compare templates with one another, or with their subjects' references."""

import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import unit
from marn_jax.errors import InputError
from marn_jax.training.losses.contract import Logged, LossBatch, LossModule, masked_mean


class Triplet(LossModule):
    """MARN's loss (section 4.3): `[|a - p|^2 - |a - n|^2 + margin]+`, where that is not zero."""

    margin: float = 3.0

    needs_pairs = True

    def __call__(self, batch: LossBatch) -> Logged:
        squares = jnp.sum(batch.vectors**2, axis=-1)
        distances = squares[:, None] + squares - 2 * batch.vectors @ batch.vectors.T
        # Axes: anchor, positive, negative.
        excess = _own(distances, batch)[..., None] - distances[:, None] + self.margin
        valid = (_own(batch.positives, batch) > 0)[..., None] & batch.negatives[:, None]
        losses = jnp.maximum(excess, 0) * valid
        active = jnp.sum(losses > 0)
        logged = {"active_triplets": active / jnp.maximum(valid.sum(), 1)}
        return losses.sum() / jnp.maximum(active, 1), logged


class Contrastive(LossModule):
    """A softmax over scaled scores, in which a positive competes with negatives of its own kind.

    So clip to clip and clip to still are two searches, which count equally.
    """

    scale: float = 20.0

    needs_pairs = True

    def __call__(self, batch: LossBatch) -> Array:
        logits, anchors = self.scale * batch.scores, batch.is_video | ~batch.is_video.any()
        losses = []
        for kind in (batch.is_video, ~batch.is_video):
            rivals = jax.nn.logsumexp(jnp.where(batch.negatives & kind, logits, -1e30), axis=1)
            pairs = _own(batch.positives & anchors[:, None] & kind, batch) > 0
            losses.append(
                masked_mean(jax.nn.softplus(rivals[:, None] - _own(logits, batch)), pairs)
            )
        return losses[0] + losses[1]


class GenuineScore(LossModule):
    """PFE's loss: minus the mean score of the pairs of one subject."""

    needs_pairs = True

    def __call__(self, batch: LossBatch) -> Array:
        vectors = batch.by_subject(batch.vectors)
        scores = jax.vmap(batch.score)(vectors, vectors).reshape(-1, batch.per_subject)
        return -masked_mean(scores, _own(batch.positives, batch) > 0)


class Reference(LossModule):
    """CAFace's loss: one minus each template's cosine to its subject's reference."""

    uses_references = True

    def __call__(self, batch: LossBatch) -> Array:
        if batch.references is None or batch.references.shape != batch.vectors.shape:
            raise InputError(
                "the reference loss needs vectors of the embeddings' size; choose another loss"
            )
        cosines = jnp.sum(unit(batch.vectors) * batch.references, axis=-1)
        return masked_mean(1 - cosines, batch.mask)


def _own(pairwise: Array, batch: LossBatch) -> Array:
    """Each template's pairs within its subject: `[N, N]` to `[N, per_subject]`."""
    subjects, each = len(pairwise) // batch.per_subject, batch.per_subject
    return jnp.einsum("aman->amn", pairwise.reshape(subjects, each, subjects, each)).reshape(
        -1, each
    )
