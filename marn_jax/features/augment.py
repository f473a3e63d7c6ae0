"""Augmentation in feature space: it only changes which stored frames a template reads."""

from collections.abc import Callable

import numpy as np

# Each takes and returns the rows of the store, `[B, T]`, and how many of them are real, `[B]`.
Frames = tuple[np.ndarray, np.ndarray]


def augment(
    rows: np.ndarray,
    lengths: np.ndarray,
    a_subject: int,
    names: tuple[str, ...],
    rng: np.random.Generator,
) -> Frames:
    """Applies each named change to a random share of the templates; `a_subject` are adjacent."""
    for name, (change, share) in AUGMENTATIONS.items():
        if name in names:
            chosen = (rng.random(len(rows)) < share) & (lengths > 0)
            new_rows, new_lengths = change(rows, lengths, a_subject, rng)
            rows = np.where(chosen[:, None], new_rows, rows)
            lengths = np.where(chosen, new_lengths, lengths)
    return rows, lengths


def _stretch(
    lengths: np.ndarray, low: float, high: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The first frame and the size, each `[B, 1]`, of a random share of each template."""
    sizes = (lengths * rng.uniform(low, high, len(lengths))).astype(int)
    return rng.integers(lengths - sizes + 1)[:, None], sizes[:, None]


def _shorten(rows: np.ndarray, lengths: np.ndarray, _: int, rng: np.random.Generator) -> Frames:
    first, sizes = _stretch(lengths, 0, 1, rng)
    picked = np.minimum(first + np.arange(rows.shape[1]), np.maximum(lengths - 1, 0)[:, None])
    return np.take_along_axis(rows, picked, axis=1), np.maximum(sizes[:, 0], 1)


def _stall(rows: np.ndarray, lengths: np.ndarray, _: int, rng: np.random.Generator) -> Frames:
    """One frame is held for up to 80% of the clip, and the others are thinned to make room."""
    first, sizes = _stretch(lengths, 0.2, 0.8, rng)
    times = np.arange(rows.shape[1])
    moving = times - np.clip(times - first, 0, sizes)
    picked = moving * lengths[:, None] // np.maximum(lengths[:, None] - sizes, 1)
    picked = np.minimum(picked, np.maximum(lengths - 1, 0)[:, None])
    return np.take_along_axis(rows, picked, axis=1), lengths


def _intrude(
    rows: np.ndarray, lengths: np.ndarray, a_subject: int, rng: np.random.Generator
) -> Frames:
    """A stretch of the neighbouring subject's clip replaces up to 40% of the frames."""
    first, sizes = _stretch(lengths, 0.1, 0.4, rng)
    times = np.arange(rows.shape[1])
    donors, donor_lengths = np.roll(rows, a_subject, axis=0), np.roll(lengths, a_subject)[:, None]
    replaced = (times >= first) & (times < first + sizes) & (times < donor_lengths)
    return np.where(replaced, donors, rows), lengths


AUGMENTATIONS: dict[str, tuple[Callable[..., Frames], float]] = {
    "lengths": (_shorten, 0.25),
    "wrong_person": (_intrude, 0.1),
    "stalls": (_stall, 0.25),
}
