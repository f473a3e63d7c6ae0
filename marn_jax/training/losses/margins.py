"""The losses of face networks, which classify identities.

Every operation runs along the class axis without gathering it, so the classifier can stay
split over the devices.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import unit
from marn_jax.training.losses.contract import Logged, LossBatch, LossModule, masked_mean

# Padding the classes to this multiple lets one checkpoint split over any power of two of devices.
_CLASS_MULTIPLE = 256


class Softmax(LossModule):
    """Cross-entropy of a dense layer with no bias."""

    @nn.compact
    def __call__(self, batch: LossBatch) -> Logged:
        rows = -(-batch.classes // _CLASS_MULTIPLE) * _CLASS_MULTIPLE
        weights = self.param(
            "classes", nn.initializers.normal(0.01), (rows, batch.vectors.shape[1])
        )
        scores = jnp.where(jnp.arange(rows) < batch.classes, self.scores(batch, weights), -1e4)
        is_target = batch.labels[:, None] == jnp.arange(rows)
        own = jnp.sum(scores, axis=1, where=is_target)
        target, scale = self.target(own, batch)
        logits = jnp.reshape(scale, (-1, 1)) * jnp.where(is_target, target[:, None], scores)
        losses = jax.nn.logsumexp(logits, axis=1) - scale * target + self.penalty(is_target, batch)
        right = own > jnp.max(scores, axis=1, where=~is_target, initial=-jnp.inf)
        return masked_mean(losses, batch.mask), {"accuracy": masked_mean(right, batch.mask)}

    def scores(self, batch: LossBatch, weights: Array) -> Array:
        return batch.vectors @ weights.T

    def target(self, own: Array, batch: LossBatch) -> tuple[Array, Array | float]:
        """The right class's score after its margin, `[N]`, and the factor of all the scores."""
        return own, 1.0

    def penalty(self, is_target: Array, batch: LossBatch) -> Array | float:
        return 0.0


class Centre(Softmax):
    """Wen et al. 2016, equations 2 and 4."""

    margin: float = 0.003  # The weight of its term.

    def penalty(self, is_target: Array, batch: LossBatch) -> Array:
        shape = (is_target.shape[1], batch.vectors.shape[1])
        centres = self.variable("batch_stats", "centres", jnp.zeros, shape)
        chosen = (is_target & batch.mask[:, None]).astype(jnp.float32)
        offsets = batch.vectors - chosen @ centres.value
        if not self.is_initializing():
            centres.value += 0.5 * chosen.T @ offsets / (1 + chosen.sum(axis=0))[:, None]
        return self.margin * jnp.sum(offsets**2, axis=1) / 2


class _Angular(Softmax):
    def scores(self, batch: LossBatch, weights: Array) -> Array:
        return unit(batch.vectors) @ unit(weights).T


class ASoftmax(_Angular):
    """Liu et al. 2017, eased in as in its released training."""

    margin: float = 4.0

    def target(self, own: Array, batch: LossBatch) -> tuple[Array, Array]:
        turns = jnp.floor(self.margin * _angle(own) / jnp.pi)
        bent = (1 - 2 * (turns % 2)) * jnp.cos(self.margin * _angle(own)) - 2 * turns
        ease = jnp.maximum(1000 / (1 + 0.12 * batch.step), 5)
        return (ease * own + bent) / (ease + 1), _lengths(batch)


class CosFace(_Angular):
    """Wang et al. 2018."""

    margin: float = 0.35
    scale: float = 64.0

    def target(self, own: Array, batch: LossBatch) -> tuple[Array, float]:
        return own - self.margin, self.scale


class ArcFace(_Angular):
    """Deng et al. 2019."""

    margin: float = 0.5
    scale: float = 64.0

    def target(self, own: Array, batch: LossBatch) -> tuple[Array, float]:
        turned, beyond = _angle(own) + self.margin, own - self.margin * jnp.sin(self.margin)
        # Past pi the cosine would rise again.
        return jnp.where(turned < jnp.pi, jnp.cos(turned), beyond), self.scale


class AdaFace(_Angular):
    """Kim et al. 2022: an embedding's length stands for its quality."""

    margin: float = 0.4
    scale: float = 64.0

    def target(self, own: Array, batch: LossBatch) -> tuple[Array, float]:
        lengths = jnp.clip(jax.lax.stop_gradient(_lengths(batch)), 1e-3, 100)
        mean = self.variable("batch_stats", "length_mean", jnp.float32, 20)
        spread = self.variable("batch_stats", "length_std", jnp.float32, 100)
        if not self.is_initializing():
            mean.value = 0.99 * mean.value + 0.01 * lengths.mean(where=batch.mask)
            spread.value = 0.99 * spread.value + 0.01 * lengths.std(ddof=1, where=batch.mask)
        quality = jnp.clip(0.333 * (lengths - mean.value) / (spread.value + 1e-3), -1, 1)
        turned = jnp.clip(_angle(own) - self.margin * quality, 1e-3, jnp.pi - 1e-3)
        return jnp.cos(turned) - self.margin * (1 + quality), self.scale


def _angle(cosines: Array) -> Array:
    return jnp.arccos(jnp.clip(cosines, -1 + 1e-6, 1 - 1e-6))


def _lengths(batch: LossBatch) -> Array:
    return jnp.sqrt(jnp.sum(batch.vectors**2, axis=1) + 1e-12)
