"""marn_plus with each part taken out, on LFW-Clips' validation people.

marn sweep --config=ablate_marn_plus [--config.data.path=LFW]
"""

from ml_collections import ConfigDict

from marn_jax.configs import compare_methods


def get_config() -> ConfigDict:
    config = compare_methods.get_config()
    config.baselines = ()
    config.evaluate.update(split="validation", protocols=(), also=(), robustness=True)
    config.sweep.variants = {
        "no correction": {"model.correct": False},
        "no projection": {"model.project": False},
        "no content cues": {"model.content": False},
        "no duplicate discount": {"model.discount": False},
        "no context": {"model.context": False},
        "no fidelity loss": {"model.fidelity": 0},
        "no wrong-person augmentation": {"train.augment": ()},
        "every augmentation": {"train.augment": ("lengths", "wrong_person", "stalls")},
        "marn_plus": {},
    }
    return config
