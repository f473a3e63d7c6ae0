"""A small anonymous sample of a feature store, in the `.npz` layout: the quickstart's data."""

from pathlib import Path

import numpy as np

from marn_jax.features.store import FeatureStore
from marn_jax.files import atomic_write

_PEOPLE = {"train": 250, "validation": 60, "test": 200}
_MOST_FRAMES = 32


def write_pack(store: FeatureStore, path: Path) -> None:
    """Keeps no names, and turns every embedding by one rotation that is then forgotten.

    Cosines within the pack are unchanged, but it cannot be searched with new photographs as it
    stands. That is why the rotation and the order of people, alone in this project, have no seed.
    """
    media, seeded, secret = store.media, np.random.default_rng(0), np.random.default_rng()
    people = [
        person
        for split, count in _PEOPLE.items()
        for person in seeded.permutation(np.unique(media.subject_ids[media.splits == split]))[
            :count
        ]
    ]
    groups = [np.flatnonzero(media.subject_ids == person) for person in secret.permutation(people)]
    rows = np.concatenate(groups)
    lengths = np.minimum(media.lengths[rows], _MOST_FRAMES)
    frames = [
        store.frames(row)[np.arange(length) * media.lengths[row] // max(length, 1)]
        for row, length in zip(rows, lengths, strict=True)
    ]
    q, r = np.linalg.qr(secret.standard_normal((store.dimension, store.dimension)))
    features = np.concatenate(frames) @ (q * np.sign(np.diag(r)))
    scales = np.maximum(np.abs(features).max(axis=1) / 127, 1e-6).astype(np.float16)
    # Sources are renumbered by first appearance, since their sorted order follows the names.
    _, first, inverse = np.unique(media.source_ids[rows], return_index=True, return_inverse=True)
    arrays = {
        "features": np.clip(np.round(features / scales[:, None]), -127, 127).astype(np.int8),
        "scales": scales,
        "lengths": lengths,
        "subjects": np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
        "sources": first[inverse],
        "splits": media.splits[rows],
        "kinds": media.kinds[rows],
    }
    with atomic_write(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
