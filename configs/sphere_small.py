"""A small SphereNet trained from scratch on LFW-Clips' training people, in minutes on a CPU.

marn run --config=sphere_small [--config.data.path=LFW]
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "lfw_people"
    config.model.name = "avg_pool"
    config.backbone.update(name="sphere10", width=0.125, dimension=128, scale=16.0, margin=0.2)
    config.backbone.update(optimizer="adam", learning_rate=3e-3, batch=64)
    config.backbone.update(steps=1500, validate_every=500, checkpoint_every=500)
    return config
