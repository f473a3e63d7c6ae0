"""IJB-C, 1:1 and 1:N, pooled as InsightFace does.

marn run --config=ijbc --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import ijbb


def get_config() -> ConfigDict:
    config = ijbb.get_config()
    config.data.name = "ijbc"
    return config
