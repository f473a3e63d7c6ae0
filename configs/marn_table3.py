"""MARN's Table 3: YouTube Faces.

marn run --config=marn_table3 --config.data.path=YTF --config.train.data=umdfaces=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import marn_table2


def get_config() -> ConfigDict:
    config = marn_table2.get_config()
    config.data.name = "ytf"
    config.evaluate.convention = "strict"
    return config
