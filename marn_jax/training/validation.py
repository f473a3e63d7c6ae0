"""The one number on which checkpoints are chosen."""

from collections.abc import Callable

import numpy as np

from marn_jax.errors import InputError
from marn_jax.evaluation.scorer import Recogniser, Scorer
from marn_jax.features.derived import derive_protocols
from marn_jax.features.store import FeatureStore

_GALLERIES = 3
_METRICS = ("rank1", "tar@0.1%", "shot_accuracy")


def validator(store: FeatureStore, closed_set: bool) -> Callable[[Recogniser], float]:
    """Scores the mean of rank-1 and TAR at 0.1% FAR (or shot accuracy) on the validation split.

    The gallery is drawn three ways, which steadies the score on few people.
    """
    protocols = [
        protocol
        for turn in range(1 if closed_set else _GALLERIES)
        for protocol in derive_protocols(store.media, "validation", closed_set, turn=turn).values()
    ]
    if not protocols:
        raise InputError(
            "too few subjects or templates to validate on; bring at least 6 subjects, "
            "each with templates from two sources (three for a closed set)"
        )

    def validate(recogniser: Recogniser) -> float:
        scorer = Scorer(recogniser, store)
        outcomes = [scorer.score(protocol) for protocol in protocols]
        return float(
            np.mean([o.value(name) for o in outcomes for name in _METRICS if name in o.verdicts])
        )

    return validate
