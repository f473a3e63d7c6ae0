"""marn_plus: corrects each frame, then weighs it by its own cues and by its clip's other frames."""

from typing import Any

import flax.linen as nn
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
from marn_jax.aggregators.correction import Correction, fit_correction, no_correction
from marn_jax.aggregators.frame_context import context_cues, neighbours
from marn_jax.features.templates import TemplateBatch

# Each cue's mean and spread where `fit` has given none. A lead is in logits, which start at zero.
USUAL_CUES = {
    "raw_length": (0, 1),
    "corrected_length": (0, 1),
    "raw_agreement": (1 / 2, 1 / 5),
    "mean_agreement": (1 / 3, 1 / 6),
    "best_agreement": (2, 1),
    "lead": (0, 2),
}
_LEAST_LENGTH_SPREAD, _LEAST_SPREAD = 0.01, 0.05
_MEAN_ABSOLUTE = 0.8  # Of a standard normal variable.
_HEAD_GAIN = 3
_LOGITS_PER_COSINE, _COSINE_AT_ZERO = 15.0, 0.25


class MarnPlus(AggregatorModule):
    """For unit frames u_t:

        c_t = u_t W + b                                            the fitted correction
        a_t = MLP(lengths of f_t and c_t, content of u_t)          the frame alone
        q_t = a_t + MLP(its hidden layer, context cues, -log n_t)  n_t: the frame's copies
        r = P sum_t softmax_t(q_t - log n_t) c_t

    Each field switches one part off, for the ablation in docs/results.md.
    """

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

    def fit(self, batch: TemplateBatch) -> dict[str, Any]:
        """The correction, and each cue's mean and spread, so that any embedder's scale suits."""
        frames = unit(batch.features)
        constants: dict[str, Any] = {}
        correction = self._correction(frames)
        if self.correct:
            correction = fit_correction(frames, batch)
            constants["correction"] = {"fit": correction}
        corrected = frames @ correction["kernel"] + correction["bias"]
        cues = _length_cues(batch.features, corrected)
        if self.context:
            near = neighbours(frames, batch, self.discount)
            cues |= context_cues(near, unit(corrected), jnp.zeros(batch.mask.shape), batch)
            del cues["lead"]
        real = batch.mask[..., None]
        for name, cue in cues.items():
            least = 0 if name.endswith("length") else _LEAST_SPREAD
            constants[name] = jnp.stack([cue.mean(where=real), cue.std(where=real) + least])
        return constants

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        frames = unit(batch.features)  # [B, T, D]
        size, correction = frames.shape[-1], self._correction(frames)
        project = projection(size) if self.project else jnp.asarray
        if not batch.is_video:  # Stills are good as they are.
            weights = uniform_weights(batch)
            mean = weighted_sum(weights, frames, batch)
            return Pooled(project(mean - correction["centre"]), weights)
        corrected = frames @ correction["kernel"] + correction["bias"]

        lengths = self._standardised(_length_cues(batch.features, corrected), _LEAST_LENGTH_SPREAD)
        # Beyond the lengths that it was trained on, a network's guess is worth nothing.
        cues = [jnp.clip(cue, -3, 3) for cue in lengths]
        if self.content:
            energies = jnp.abs(nn.Dense(32, name="content")(frames * size**0.5))
            cues.append(nn.Dense(4, name="summary")(energies - _MEAN_ABSOLUTE))
        hidden = nn.relu(nn.Dense(16, name="alone")(jnp.concatenate(cues, axis=-1)))
        logits = [_HEAD_GAIN * zero_dense(1, "alone_head")(hidden)[..., 0]]

        near = neighbours(frames, batch, self.discount)
        discount = -jnp.log(near.copies)  # n near-identical frames count as one.
        if self.context:
            cues = self._standardised(context_cues(near, unit(corrected), logits[0], batch))
            joined = jnp.concatenate([hidden, *cues, discount[..., None]], axis=-1)
            hidden = nn.relu(nn.Dense(32, name="together")(joined))
            logits.append(logits[0] + _HEAD_GAIN * zero_dense(1, "together_head")(hidden)[..., 0])

        weights = softmax_over_frames(logits[-1] + discount, batch)
        vectors = project(weighted_sum(weights, corrected, batch))
        if batch.references is None:
            return Pooled(vectors, weights)
        references = batch.references - correction["centre"]
        error = _fidelity_error(logits, corrected, references, batch)
        return Pooled(vectors, weights, self.fidelity * error)

    def _correction(self, frames: Array) -> Correction:
        fitted: Any = self.get_variable("constants", "correction")
        return fitted["fit"] if fitted else no_correction(frames.shape[-1], frames.dtype)

    def _standardised(self, cues: dict[str, Array], least_spread: float = 0) -> list[Array]:
        moments = {name: self.get_variable("constants", name, USUAL_CUES[name]) for name in cues}
        return [
            (cues[name] - mean) / (spread + least_spread)
            for name, (mean, spread) in moments.items()
        ]


def _length_cues(features: Array, corrected: Array) -> dict[str, Array]:
    """The logarithms of their lengths, each `[B, T, 1]`."""

    def log_length(vectors: Array) -> Array:
        squares = jnp.sum(vectors**2, axis=-1, keepdims=True)
        return jnp.log(jnp.where(squares > 0, squares, 1)) / 2

    return {"raw_length": log_length(features), "corrected_length": log_length(corrected)}


def _fidelity_error(
    logits: list[Array], corrected: Array, references: Array, batch: TemplateBatch
) -> Array:
    """The logits also learn to predict how like its person each frame is.

    That is a label for every frame, where the contrastive loss has one for every clip.
    """
    likeness = jnp.sum(unit(corrected) * references[:, None], axis=-1)
    errors = sum((each / _LOGITS_PER_COSINE + _COSINE_AT_ZERO - likeness) ** 2 for each in logits)
    return jnp.sum(errors * batch.mask) / jnp.maximum(batch.mask.sum(), 1)
