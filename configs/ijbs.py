"""IJB-S's five protocols, with the averages and the bundled marn_plus. Nothing is trained.

marn run --config=ijbs --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "ijbs"
    config.pretrained = "sface"
    config.baselines = ("avg_pool", "avg_pool_raw")
    config.evaluate.convention = "ijbs"
    return config
