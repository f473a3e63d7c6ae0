"""Batches of augmented crops for training an embedder, read through Grain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from marn_jax.devices import own_rows, usable_cores
from marn_jax.features.media import Media


@dataclass(frozen=True, eq=False)
class Stills:
    """A prepared dataset, frame by frame."""

    media: Media
    read: Callable[[int], np.ndarray]  # A frame's number to its uint8 RGB crop.

    def frames_of(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of a split's frames, and the medium of each."""
        owners = np.repeat(np.arange(len(self.media)), self.media.lengths)
        frames = np.flatnonzero((self.media.splits == split)[owners])
        return frames, owners[frames]


def training_batches(
    read: Callable[[int], np.ndarray],
    frames: np.ndarray,
    labels: np.ndarray,
    batch: int,
    seed: int,
    first: int,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """This host's crops and labels of step `first` and on. Each epoch is a new shuffle."""
    import grain

    own = range(batch)[own_rows(batch)]

    @lru_cache(maxsize=2)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(len(frames))

    def load(step: int) -> tuple[np.ndarray, np.ndarray]:
        places = [(step - 1) * batch + row for row in own]
        picked = [order(place // len(frames))[place % len(frames)] for place in places]
        crops = [
            augment(read(frames[index]), np.random.default_rng([seed, 1, place]))
            for place, index in zip(places, picked, strict=True)
        ]
        return np.stack(crops), labels[picked]

    options = grain.ReadOptions(num_threads=usable_cores(), prefetch_buffer_size=usable_cores())
    return iter(grain.MapDataset.range(first, 2**31).map(load).to_iter_dataset(options))


def augment(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mirror and a slight misalignment, and now and then low resolution or other light."""
    import cv2

    height, width = crop.shape[:2]
    mirror, shrink, relight = rng.random(3) < (0.5, 0.2, 0.3)
    turn, zoom, x, y, size, gain = rng.uniform(-1, 1, 6)
    transform = cv2.getRotationMatrix2D(
        ((width - 1) / 2, (height - 1) / 2), 5 * turn, 1 + 0.06 * zoom
    )
    transform[:, 2] += 0.03 * height * np.array([x, y])
    crop = cv2.warpAffine(cv2.flip(crop, 1) if mirror else crop, transform, (width, height))
    if shrink:
        small = cv2.resize(
            crop, None, fx=0.4 + 0.25 * size, fy=0.4 + 0.25 * size, interpolation=cv2.INTER_AREA
        )
        crop = cv2.resize(small, (width, height))
    return cv2.convertScaleAbs(crop, alpha=1.5**gain) if relight else crop
