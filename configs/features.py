"""Your own embeddings.

marn run --config=features --config.data.path=mine.npz --workdir=runs/mine
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "features"
    config.baselines = ("avg_pool", "avg_pool_raw")
    return config
