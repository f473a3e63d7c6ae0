"""Rank-1 as probes are tampered with: duplicated frames, intruders, shuffling and length."""

from collections.abc import Callable

import numpy as np

from marn_jax.evaluation import metrics
from marn_jax.evaluation.scorer import Recogniser
from marn_jax.features.protocols import Identification
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import Template, read_templates, unit_rows

_MOST_PROBES = 400
_PROBES_AT_ONCE = 50


# Each stress takes and gives a clip's rows of the store, so that extras follow their frames.


def _duplicate(rows: np.ndarray, fraction: float, worst: int, **_: object) -> np.ndarray:
    """Repeats the frame least like the person, until its copies are `fraction` of the clip."""
    counts = np.ones(len(rows), int)
    counts[worst] += round(len(rows) * fraction / (1 - fraction))
    return np.repeat(rows, counts)


def _intrude(
    rows: np.ndarray, fraction: float, other: np.ndarray, rng: np.random.Generator, **_: object
) -> np.ndarray:
    """Inserts a stretch of another person's clip that makes up `fraction` of the result."""
    at = rng.integers(len(rows) + 1)
    stretch = _resample(other, round(len(rows) * fraction / (1 - fraction)))
    return np.concatenate([rows[:at], stretch, rows[at:]])


def _shuffle(
    rows: np.ndarray, fraction: float, rng: np.random.Generator, **_: object
) -> np.ndarray:
    order = np.arange(len(rows))
    moved = rng.choice(len(rows), round(fraction * len(rows)), replace=False)
    order[np.sort(moved)] = moved
    return rows[order]


def _resample(rows: np.ndarray, length: float, **_: object) -> np.ndarray:
    """Evenly spaced frames; beyond the clip's own length, the clip played to and fro."""
    count = int(length)
    if count <= len(rows):
        return rows[(2 * np.arange(count) + 1) * len(rows) // (2 * max(count, 1))]
    return np.resize(np.concatenate([rows, rows[::-1]]), count)


STRESSES: dict[str, tuple[Callable[..., np.ndarray], tuple[float, ...]]] = {
    "duplicated": (_duplicate, (0, 0.25, 0.5, 0.75, 0.9)),
    "wrong_person": (_intrude, (0, 0.1, 0.2, 0.3, 0.4)),
    "shuffled": (_shuffle, (0, 0.25, 0.5, 1)),
    "length": (_resample, (1, 2, 4, 8, 16, 64, 256, 5000)),
}


def robustness_curves(
    recogniser: Recogniser, store: FeatureStore, protocol: Identification
) -> dict[str, np.ndarray]:
    """For each stress, `[2, levels]`: its levels and rank-1. Every method sees the same clips."""
    gallery = recogniser.vectors(read_templates(store, protocol.gallery, recogniser.extras))
    enrolled = store.media.subject_ids[protocol.gallery.first_media]
    subjects = store.media.subject_ids[protocol.probes.first_media]
    probes, mates = read_templates(store, protocol.probes), read_templates(store, protocol.gallery)
    mate_of = {subject: mate for subject, mate in zip(enrolled, mates, strict=True) if len(mate)}
    usable = [i for i, probe in enumerate(probes) if len(probe) and subjects[i] in mate_of]
    rng = np.random.default_rng(0)
    chosen = rng.permutation(usable)[:_MOST_PROBES]
    if len(set(subjects[chosen])) < 2:
        return {}
    clips = [np.r_[*map(store.rows, protocol.probes[i])] for i in chosen]
    contexts = []
    for clip, subject in zip(clips, subjects[chosen], strict=True):
        mate = np.concatenate(mate_of[subject].parts, dtype=np.float32).mean(axis=0)
        likeness = unit_rows(store.features[clip].astype(np.float32)) @ mate
        other = clips[rng.choice(np.flatnonzero(subjects[chosen] != subject))]
        contexts.append({"worst": likeness.argmin(), "other": other, "rng": rng})

    def rank1(stress: Callable[..., np.ndarray], level: float) -> float:
        vectors = []
        for start in range(0, len(clips), _PROBES_AT_ONCE):
            rows = range(start, min(start + _PROBES_AT_ONCE, len(clips)))
            parts = ([stress(clips[i], level, **contexts[i])] for i in rows)
            stressed = [Template.at(store, each, True, recogniser.extras) for each in parts]
            vectors.append(recogniser.vectors(stressed))
        scores = recogniser.score(np.concatenate(vectors), gallery)
        return metrics.cmc(scores, subjects[chosen], enrolled)[0]

    return {
        name: np.array([levels, [rank1(stress, level) for level in levels]])
        for name, (stress, levels) in STRESSES.items()
    }
