"""Every aggregator on LFW-Clips, with the same features, batches and number of steps.

marn sweep --config=compare_methods [--config.data.path=LFW]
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
    "proxy_fusion": 1e-3,
    "cfan": 1e-3,
    "pfe": 3e-3,
    "caface": 3e-4,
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
# These papers have their own losses, which take the first trials. PFE's is on single frames.
OWN_TRIALS: dict[str, list[tuple[str, int, dict[str, Any]]]] = {
    "pfe": [("genuine_score", 3, {"frames": 1}), ("genuine_score", 3, {})],
    "caface": [("reference", 1, {}), ("reference", 3, {"schedule": "cosine"})],
}


# The trial that scored best on validation people in tune_rivals.
WINNERS = {
    "projected_mean": 5,
    "lstm": 2,
    "quality_pool": 0,
    "attentive_pool": 5,
    "nan": 0,
    "multicolumn": 1,
    "proxy_fusion": 2,
    "cfan": 0,
    "pfe": 4,
    "caface": 4,
    "marn": 5,
}


def trial(name: str, number: int) -> dict[str, Any]:
    own = OWN_TRIALS.get(name, [])
    loss, multiple, rest = [*own, *TRIALS[len(own) :]][number]
    return {"loss": loss, "learning_rate": round(RATES[name] * multiple, 6), **rest}


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.name = "lfw_clips"
    config.train.update(subjects=96, templates=2, checkpoint_every=300)
    config.baselines = ("avg_pool", "avg_pool_raw")
    config.evaluate.protocols = ("clip_to_still", "clip_to_clip", "set_as_clip_to_still")
    config.evaluate.also = ("lfw_clips_unseen",)
    config.sweep.seeds = (0, 1, 2)
    config.sweep.variants = {
        name: {"model.name": name, "train": trial(name, number)} for name, number in WINNERS.items()
    } | {"marn_plus": {}}
    config.report.reference = "marn_plus"
    return config
