"""Wildest Faces' Table 4: fine-tuned frame classifiers, with and without alignment.

marn sweep --config=wildest_table4 --config.data.path=FOLDER \\
    --config.embedder.name=WEIGHTS --config.embedder.preset=PRESET

The column "Single frames" is the table's accuracy.
"""

from ml_collections import ConfigDict

from marn_jax.configs import wildest_faces


def get_config() -> ConfigDict:
    config = wildest_faces.get_config()
    config.model = {"name": "majority_vote"}
    config.baselines = ()
    config.backbone.fine_tune = True
    config.backbone.update(
        steps=6000, batch=64, learning_rate=1e-3, validate_every=500, checkpoint_every=500
    )
    config.sweep.grid = {"backbone.loss": ("softmax", "centre"), "data.align": (False, True)}
    return config
