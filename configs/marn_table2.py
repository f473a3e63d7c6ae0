"""MARN's Table 2: trained on UMDFaces Videos as in the paper, scored on IJB-S.

marn run --config=marn_table2 --config.data.path=CS6 --config.train.data=umdfaces=FOLDER

For the paper's embedder and detector, train one with --config=sphere64, and add
--config.embedder.name=runs/sphere64 --config.data.detector=mtcnn.
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "ijbs"
    config.evaluate.convention = "ijbs"
    config.model.name = "marn"
    config.baselines = ("avg_pool", "avg_pool_raw", "lstm", "quality_pool")
    # The batch, optimiser and margin are already the paper's.
    config.train.data = "umdfaces"
    config.train.steps = 6000  # Twenty passes over its frames.
    config.train.validate_every = config.train.checkpoint_every = 300
    return config
