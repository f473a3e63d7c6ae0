"""MARN's Table 1: the number of modes, on IJB-S.

marn sweep --config=marn_table1 --config.data.path=CS6 --config.train.data=umdfaces=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import marn_table2


def get_config() -> ConfigDict:
    config = marn_table2.get_config()
    config.baselines = ()
    config.evaluate.protocols = ("surveillance_to_booking", "surveillance_to_surveillance")
    config.sweep.grid = {"model.modes": (1, 2, 4, 8, 16)}
    config.report.reference = "modes=4"
    return config
