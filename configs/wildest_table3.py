"""Wildest Faces' Table 3: detectors. Add the paper's four as prediction files.

marn detect --config=wildest_table3 --config.data.path=FOLDER \\
    [--config.detect.predictions=SSH=ssh.csv,SFD=sfd.csv]
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "wildest_faces"
    return config
