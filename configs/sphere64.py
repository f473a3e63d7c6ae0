"""MARN's base network: 64 layers, trained on MS-Celeb-1M, then scored on LFW.

marn run --config=sphere64 --config.backbone.data=ms_celeb=FOLDER --config.data.path=LFW

An InsightFace pack is given as recordio=FOLDER. The paper states no loss or schedule.
"""

from ml_collections import ConfigDict

from marn_jax.configs import lfw


def get_config() -> ConfigDict:
    config = lfw.get_config()
    config.backbone.update(
        name="sphere64", data="ms_celeb", monitor="lfw", loss="cosface", scale=30.0
    )
    config.backbone.update(steps=180_000, validate_every=5000, checkpoint_every=1000)
    return config
