"""Your own videos and pictures, in a tree of folders or listed in a CSV manifest.

marn run --config=folder --config.data.path=FOLDER --workdir=runs/mine
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "folder"
    config.baselines = ("avg_pool", "avg_pool_raw")
    return config
