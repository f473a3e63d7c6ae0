"""Wildest Faces' Table 5, with the paper's optimisers, sizes and batch of one shot.

marn sweep --config=wildest_table5 --config.data.path=FOLDER --config.embedder.name=CELL

CELL is the workdir of wildest_table4's aligned softmax cell, whose features the paper uses.
"""

from ml_collections import ConfigDict

from marn_jax.configs import wildest_faces


def get_config() -> ConfigDict:
    config = wildest_faces.get_config()
    config.baselines = ()
    config.model.hidden = 4096
    config.train.update(subjects=1, templates=1, frames=250, learning_rate=1e-4)
    # The paper gives no length; this is about twenty passes over the training shots.
    config.train.update(steps=27_000, validate_every=1350, checkpoint_every=1350)
    votes = {"train.subjects": 64, "train.frames": 1}
    config.sweep.variants = {
        "majority_vote": {"model.name": "majority_vote", **votes},
        **{
            name: {"model.name": name, "train.optimizer": "rmsprop"}
            for name in ("lstm1", "lstm", "bilstm")
        },
        "attentive_pool": {"train.optimizer": "sgd"},
    }
    return config
