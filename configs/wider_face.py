"""Detectors on WIDER FACE's validation set, with its easy, medium and hard rule.

marn detect --config=wider_face --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "wider_face"
    return config
