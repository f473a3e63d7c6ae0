"""What a store's embeddings look like, by which another model's or rescaled ones are told."""

import numpy as np

from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import unit_rows

_FRAMES, _VALUES = 16_384, 128  # A sample of this size is enough.
_LEAST_PEOPLE = 100  # With fewer, the moments are those of the people and not of the embedder.
_SIGMAS = 4.0

Profile = dict[str, np.ndarray]


def profile_of(store: FeatureStore, rows: np.ndarray) -> Profile:
    """Of the media `rows`: the range of their lengths, and each kind's second moments."""
    media, lengths = store.media, np.linalg.norm(sample_frames(store, rows), axis=1)
    profile = {"lengths": np.quantile(lengths, [0.001, 0.5, 0.999]).astype(np.float32)}
    for kind in np.unique(media.kinds[rows]).tolist():
        own = rows[(media.kinds[rows] == kind) & (media.lengths[rows] > 0)]
        if len(np.unique(media.subject_ids[own])) >= _LEAST_PEOPLE:
            # The logarithm keeps the few directions that poor frames share from drowning the rest.
            values, axes = np.linalg.eigh(_moments(sample_frames(store, own)))
            logarithm = (axes * np.log(values + 0.01 * values.mean())) @ axes.T
            profile[kind] = _pattern(logarithm).astype(np.float16)
    return profile


def sample_frames(store: FeatureStore, rows: np.ndarray) -> np.ndarray:
    """Evenly spaced frames of the media `rows`, `[n, D]`."""
    return store.features[sample_rows(store, rows)].astype(np.float32)


def sample_rows(store: FeatureStore, rows: np.ndarray) -> np.ndarray:
    ends = np.cumsum(store.media.lengths[rows])
    places = np.arange(0, ends[-1], -(-max(ends[-1], 1) // _FRAMES))
    owners = np.searchsorted(ends, places, "right")
    last = (store.media.offsets + store.media.lengths)[rows[owners]]
    return last - (ends[owners] - places)


def has_its_scale(profile: Profile, frames: np.ndarray) -> bool:
    (low, _, high), lengths = profile["lengths"], np.linalg.norm(frames, axis=1)
    is_flattened = np.ptp(lengths) < 0.02 * lengths.mean() and high > 1.1 * low and len(frames) > 9
    return bool(low / 1.5 < np.median(lengths) < high * 1.5) and not is_flattened


def has_its_axes(profile: Profile, frames: np.ndarray) -> bool:
    """Whether the moments agree beyond chance. In another basis their cosine has variance 2/D^2."""
    pattern = _pattern(_moments(frames))
    cosines = [np.sum(pattern * profile[kind]) for kind in profile.keys() - {"lengths"}]
    return not cosines or bool(max(cosines) * len(pattern) / np.sqrt(2) > _SIGMAS)


def _moments(frames: np.ndarray) -> np.ndarray:
    directions = unit_rows(frames[:, :_VALUES])
    return directions.T @ directions / len(directions)


def _pattern(matrix: np.ndarray) -> np.ndarray:
    """Less the part that every basis shares, and of unit length."""
    rest = matrix - np.eye(len(matrix)) * np.trace(matrix) / len(matrix)
    return rest / max(float(np.linalg.norm(rest)), 1e-30)
