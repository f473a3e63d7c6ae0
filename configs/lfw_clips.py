"""MARN and its paper's baselines on LFW-Clips, from the photographs.

marn run --config=lfw_clips [--config.data.path=FOLDER]
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "lfw_clips"
    config.model.name = "marn"
    config.baselines = ("avg_pool", "avg_pool_raw", "lstm", "quality_pool")
    return config
