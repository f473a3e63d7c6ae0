"""PaSC's videos, with the averages and the bundled marn_plus. Nothing is trained.

marn run --config=pasc --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "pasc"
    config.pretrained = "sface"
    config.baselines = ("avg_pool", "avg_pool_raw")
    return config
