"""Every aggregator on LFW-Clips, with the same features, batches and number of steps.

marn sweep --config=compare_methods [--config.data.path=LFW]
marn sweep --config=compare_methods --config.evaluate.split=validation --workdir=runs/trials \
    --config.sweep.variants=... # see tune_rivals
"""

from typing import Any

from ml_collections import ConfigDict

from marn_jax.configs import default

# Each rival's base learning rate, and the trials: a loss, a multiple of the rate, and the rest.
RATES = {
    "projected_mean": 3e-3,
    "lstm": 1e-3,
    "quality_pool": 1e-3,
    "attentive_pool": 1e-3,
    "nan": 3e-2,
    "multicolumn": 3e-3,
    "proxy_fusion": 1e-4,
    "marn": 1e-3,
}
_AUGMENTED = {"schedule": "cosine", "augment": ("wrong_person",)}
TRIALS: list[tuple[str, int, dict[str, Any]]] = [
    ("triplet", 1, {}),
    ("classification", 3, {}),
    ("contrastive", 1, {}),
    ("contrastive", 3, {"schedule": "cosine"}),
    ("contrastive", 3, _AUGMENTED),
    ("contrastive", 10, _AUGMENTED),
]


def trial(rate: float, number: int) -> dict[str, Any]:
    loss, multiple, rest = TRIALS[number]
    return {"loss": loss, "learning_rate": round(rate * multiple, 6), **rest}


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "lfw_clips"
    config.train.update(subjects=96, templates=2, checkpoint_every=300)
    return config
