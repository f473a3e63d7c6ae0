"""A config with its own aggregator, as the manual of 0.1.0 shows it."""

import flax.linen as nn

from marn_jax import register_aggregator
from marn_jax.aggregators import contract
from marn_jax.configs import features


class LinearQuality(contract.AggregatorModule):
    temperature: float = 1.0  # Becomes the config field model.temperature.
    recipe = contract.Recipe(loss="contrastive", learning_rate=1e-2)

    @nn.compact
    def __call__(self, batch):
        frames = contract.unit(batch.features)  # [B, T, D]
        logits = nn.Dense(1)(frames)[..., 0] / self.temperature
        weights = contract.softmax_over_frames(logits, batch)
        return contract.Pooled(contract.weighted_sum(weights, frames, batch), weights)


def get_config():
    register_aggregator("linear_quality", LinearQuality)
    config = features.get_config()
    config.model.name = "linear_quality"
    return config
