"""MARN's Table 1 on LFW-Clips: K from 1 to 16, growing with K and at K=4's size.

marn sweep --config=ablate_modes [--config.data.path=LFW]

The batch is smaller than the paper's, so that the thirty trained cells fit a CPU.
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "lfw_clips"
    config.model.name = "marn"
    config.baselines = ("avg_pool", "avg_pool_raw")
    config.train.update(steps=200, checkpoint_every=200, subjects=64, templates=2, frames=16)
    config.sweep.variants = {"growing": {}, "matched": {"model.match_modes": 4}}
    config.sweep.grid = {"model.modes": (1, 2, 4, 8, 16)}
    config.sweep.seeds = (0, 1, 2)
    config.report.reference = "growing, modes=4"
    return config
