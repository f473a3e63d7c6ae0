"""IJB-B, 1:1 and 1:N, pooled as InsightFace does.

marn run --config=ijbb --config.data.path=FOLDER
"""

from ml_collections import ConfigDict

from marn_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "ijbb"
    config.embedder.flip = True
    config.model.name = "avg_pool_media"
    config.model.weigh_by = "confidence"
    config.evaluate.convention = "insightface"
    return config
