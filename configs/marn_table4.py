"""MARN's Table 4: PaSC.

marn run --config=marn_table4 --config.data.path=PASC --config.train.data=umdfaces=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import marn_table3


def get_config() -> ConfigDict:
    config = marn_table3.get_config()
    config.data.name = "pasc"
    return config
