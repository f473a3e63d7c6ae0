"""Six validation trials for each rival of marn_plus. The winners are in compare_methods.

marn sweep --config=tune_rivals [--config.data.path=LFW]
"""

from ml_collections import ConfigDict

from marn_jax.configs import compare_methods
from marn_jax.configs.compare_methods import RATES, TRIALS, trial


def get_config() -> ConfigDict:
    config = compare_methods.get_config()
    config.baselines = ()
    config.evaluate.update(split="validation", protocols=(), also=())
    config.sweep.seeds = (0,)
    config.report.reference = ""
    config.sweep.variants = {
        f"{name} {number}": {"model.name": name, "train": trial(name, number)}
        for name in RATES
        for number in range(len(TRIALS))
    }
    return config
