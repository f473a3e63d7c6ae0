"""The main methods on a bundled sample of LFW-Clips' embeddings. Needs no download.

marn run
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "quickstart"
    config.baselines = (
        "avg_pool",
        "avg_pool_raw",
        "lstm",
        "quality_pool",
        "attentive_pool",
        "marn",
    )
    config.train.steps = 150
    config.train.checkpoint_every = 150
    config.train.subjects = 48
    config.train.templates = 2
    config.train.frames = 16
    return config
