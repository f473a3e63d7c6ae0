"""marn_plus: corrects each frame, then weighs it by its own cues and by its clip's other frames."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    projection,
    softmax_over_frames,
    uniform_weights,
    unit,
    weighted_sum,
    zero_dense,
)
from marn_jax.aggregators.correction import Correction
from marn_jax.features.templates import TemplateBatch

_ANCHORS = 64  # Frames are compared with this many of their clip's, so the cost is linear.
_DUPLICATE_WIDTH = 0.05  # In cosine.
_LOGITS_PER_COSINE = 15.0


class MarnPlus(AggregatorModule):
    """Each field switches one part off, for the ablation in docs/results.md."""

    correct: bool = True
    project: bool = True
    content: bool = True
    discount: bool = True
    context: bool = True
    fidelity: float = 45.0  # The weight of the loss on each frame's predicted fidelity.

    recipe = Recipe(
        loss="contrastive",
        learning_rate=2e-2,
        projection_rate=3e-3,
        schedule="cosine",
        augment=("wrong_person",),
        fallback=True,
    )
    takes_chunks = True
    uses_references = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        frames = unit(batch.features)  # [B, T, D]
        size = frames.shape[-1]
        correction = Correction(name="correction")
        project = projection(size) if self.project else jnp.asarray
        if not batch.is_video:  # Stills are good as they are.
            weights = uniform_weights(batch)
            mean = weighted_sum(weights, frames, batch)
            mean = correction.centred(mean) if self.correct else mean
            return Pooled(project(mean), weights)
        corrected = correction(frames, batch) if self.correct else frames

        cues = [
            self._log_length("raw", batch.features, batch),
            self._log_length("corrected", corrected, batch),
        ]
        if self.content:
            cues.append(
                nn.Dense(4, name="summary")(
                    jnp.abs(nn.Dense(32, name="content")(frames * size**0.5)) - 0.8
                )
            )
        hidden = nn.relu(nn.Dense(16, name="alone")(jnp.concatenate(cues, axis=-1)))
        logits = [3 * zero_dense(1, "alone_head")(hidden)[..., 0]]

        present = _anchors(batch.mask[..., None].astype(frames.dtype), batch)[..., 0]  # [B, A]
        anchors = _anchors(frames, batch)
        cosines = frames @ anchors.mT  # [B, T, A]
        # n near-identical frames count as one.
        discount = -jnp.log(_copies(cosines, present)) * self.discount
        if self.context:
            shares = present / _copies(anchors @ anchors.mT, present) ** self.discount
            rest = _context(cosines, unit(corrected), logits[0], shares, batch)
            hidden = nn.relu(
                nn.Dense(32, name="together")(
                    jnp.concatenate([hidden, *rest, discount[..., None]], axis=-1)
                )
            )
            logits.append(logits[0] + 3 * zero_dense(1, "together_head")(hidden)[..., 0])

        weights = softmax_over_frames(logits[-1] + discount, batch)
        vectors = project(weighted_sum(weights, corrected, batch))
        if batch.references is None or not self.fidelity:
            return Pooled(vectors, weights)
        # The logits also learn to predict how like its person each frame is: a label for every
        # frame, where the contrastive loss has one for every clip.
        references = correction.centred(batch.references) if self.correct else batch.references
        likeness = jnp.sum(unit(corrected) * references[:, None], axis=-1)
        errors = sum((each / _LOGITS_PER_COSINE + 0.25 - likeness) ** 2 for each in logits)
        return Pooled(
            vectors,
            weights,
            self.fidelity * jnp.sum(errors * batch.mask) / jnp.maximum(batch.mask.sum(), 1),
        )

    def _log_length(self, name: str, vectors: Array, batch: TemplateBatch) -> Array:
        """`[B, T, 1]`, standardised on the training data, so that any embedder's scale suits."""
        squares = jnp.sum(vectors**2, axis=-1)
        real = batch.mask & (squares > 0)
        logs = jnp.log(jnp.where(real, squares, 1)) / 2
        mean, spread = self.variable(
            "constants",
            f"{name}_length",
            lambda: jnp.nan_to_num(jnp.stack([logs.mean(where=real), logs.std(where=real)])),
        ).value
        # Beyond the lengths that it was trained on, a network's guess is worth nothing.
        return jnp.where(real, jnp.clip((logs - mean) / (spread + 0.01), -3, 3), 0)[..., None]


def _anchors(values: Array, batch: TemplateBatch) -> Array:
    """`[B, A, ...]` of `[B, T, ...]`: every frame of a short clip, evenly spaced ones of a long."""
    length = batch.mask.shape[1]
    places, lengths = jnp.arange(min(_ANCHORS, length)), batch.lengths[:, None]
    spaced = (2 * places + 1) * lengths // (2 * _ANCHORS)
    local = jnp.where(lengths > _ANCHORS, spaced, places) - batch.offsets[:, None]
    here = (places < lengths) & (local >= 0) & (local < length)
    picked = jnp.take_along_axis(values, jnp.clip(local, 0, length - 1)[..., None], axis=1)
    return batch.combine("sum", picked * here[..., None])


def _copies(cosines: Array, present: Array) -> Array:
    """A soft count, at least 1, of the anchors that are nearly the same as each row."""
    return jnp.maximum(
        jnp.sum(jnp.exp((cosines - 1) / _DUPLICATE_WIDTH) * present[:, None], axis=-1), 1
    )


def _context(
    cosines: Array, corrected: Array, logits: Array, shares: Array, batch: TemplateBatch
) -> list[Array]:
    """How a frame agrees with the rest of its clip, its own copies apart: four cues of `[B, T, 3]`.

    The rest is weighed three ways, from evenly to by quality. A frame of the wrong person may
    agree with the best frames, but not with most of them.
    """
    agreement = corrected @ _anchors(corrected, batch).mT
    qualities = _anchors(logits[..., None], batch)
    tempered = jax.lax.stop_gradient(qualities) * jnp.array([0, 0.4, 1])
    weights = shares[..., None] * nn.softmax(
        jnp.where(shares[..., None] > 0, tempered, -1e30), axis=1
    )
    weights /= jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-20)  # [B, A, 3]
    others = nn.sigmoid((0.9 - cosines) * 100)
    total, raw, mean, near = (
        (others * each) @ weights + 1e-5 for each in (1, cosines, agreement, jnp.exp(5 * agreement))
    )
    lead = logits[..., None] - jnp.sum(weights * qualities, axis=1, keepdims=True)
    return [5 * raw / total - 2.5, 6 * mean / total - 2, jnp.log(near / total) - 2, lead / 2]
