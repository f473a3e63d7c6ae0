"""Cross-entropy over the training people."""

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from marn_jax.inference.classifier import class_logits
from marn_jax.training.losses.contract import Logged, LossBatch, LossModule, masked_mean


class Classification(LossModule):
    """One dense layer, which starts at zero. In a closed set it is kept as the classifier."""

    @nn.compact
    def __call__(self, batch: LossBatch) -> Logged:
        zeros, size = nn.initializers.zeros, batch.vectors.shape[1]
        classifier = {
            "scale": self.variable("constants", "scale", _unit_scale, batch).value,
            "kernel": self.param("kernel", zeros, (size, batch.classes)),
            "bias": self.param("bias", zeros, (batch.classes,)),
        }
        logits = class_logits(classifier, batch.vectors)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        right = logits.argmax(axis=-1) == batch.labels
        return masked_mean(losses, batch.mask), {"accuracy": masked_mean(right, batch.mask)}


def _unit_scale(batch: LossBatch) -> Array:
    """What gives the first batch's values a mean square of 1."""
    spread = jnp.sqrt(masked_mean(jnp.mean(batch.vectors**2, axis=1), batch.mask))
    return 1 / jnp.where(spread > 0, spread, 1)
