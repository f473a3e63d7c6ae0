"""Wildest Faces' closed-set video methods, at settings that train quickly.

marn run --config=wildest_faces --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "wildest_faces"
    config.data.closed_set = True
    config.model.name = "attentive_pool"
    config.model.project = False
    config.baselines = ("majority_vote", "lstm1", "lstm", "bilstm")
    config.train.steps = 1000
    return config
