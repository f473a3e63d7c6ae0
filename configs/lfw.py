"""LFW's ten-fold verification, to check an embedder. SFace's published accuracy is 99.42%.

marn run --config=lfw [--config.data.path=FOLDER]
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "lfw"
    config.model.name = "avg_pool"
    return config
