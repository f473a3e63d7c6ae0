"""Wildest Faces' detector benchmark, on a CSV of true boxes.

marn detect --config.data.path=boxes.csv [--config.detect.predictions=SSH=ssh.csv]
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "folder"
    return config
