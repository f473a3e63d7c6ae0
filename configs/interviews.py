"""Real video, sharp and as poor twins: every pair of two clips. Nothing is trained.

marn run --config=interviews --config.data.path=FOLDER [--config.evaluate.split=validation]
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "interviews"
    config.data.frame_step = 5
    config.pretrained = "sface"
    config.baselines = ("avg_pool", "avg_pool_raw")
    config.evaluate.protocols = ("all_pairs",)
    config.evaluate.qualities = (
        "sharp_to_sharp",
        "small_to_sharp",
        "small_to_small",
        "approach_to_sharp",
    )
    return config
