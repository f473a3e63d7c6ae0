"""Training batches of subjects x templates x frames, each a function of the seed and the step."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from marn_jax.devices import own_rows
from marn_jax.errors import InputError
from marn_jax.features.augment import augment
from marn_jax.features.media import group_rows
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import TemplateBatch, unit_rows

_FRAMES_A_STILL_SET = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Draw:
    """S subjects with M templates each: first their clips, then their stills."""

    batches: list[TemplateBatch]  # One for each kind present, `[S * m, T, D]`, subject by subject.
    sources: list[Any]  # For each batch, `[S, m]`; -1 where the subject has none of that kind.
    classes: Any  # [S]: each subject's place in `Sampler.subjects`.


class Sampler:
    def __init__(
        self,
        store: FeatureStore,
        seed: int,
        *,
        subjects: int,
        templates: int,
        stills: int,
        frames: int,
        augmentations: tuple[str, ...] = (),
        references: bool = False,
    ):
        media = store.media
        self._store, self._seed, self._augmentations = store, seed, augmentations
        rows = np.flatnonzero((media.splits == "train") & (media.lengths > 0))
        self.subjects, classes = np.unique(media.subjects[rows], return_inverse=True)
        if len(self.subjects) < 2:
            raise InputError(
                f"too few subjects: {len(self.subjects)} to train on; bring at least 6 in all, "
                "so that training, validation and test get two each"
            )
        self._batch_subjects = min(subjects, len(self.subjects))
        people = [rows[group] for group in group_rows(classes)]
        self.pairable_subjects = sum(np.ptp(media.source_ids[own]) > 0 for own in people)
        self._references = (
            np.stack([_reference(store, own) for own in people]) if references else None
        )
        is_video = media.is_video[rows]
        if not is_video.any():
            templates, stills = 0, templates
        # For each kind: how many templates a subject, how long, and each subject's media.
        self._kinds = [
            (
                video,
                count,
                min(longest, int(media.lengths[rows[is_video == video]].max())),
                [own[media.is_video[own] == video] for own in people],
            )
            for video, count, longest in (
                (True, templates, frames),
                (False, stills, min(frames, _FRAMES_A_STILL_SET)),
            )
            if count and (is_video == video).any()
        ]

    def draw(self, step: int, subjects: int = 0, augmented: bool = True) -> Draw:
        """Every host draws the same batch, and reads only its own rows of it."""
        rng = np.random.default_rng([self._seed, step])
        media, size = self._store.media, min(subjects or self._batch_subjects, len(self.subjects))
        classes = rng.choice(len(self.subjects), size, replace=False)
        batches, sources = [], []
        for is_video, count, frames, media_of in self._kinds:
            chosen = np.stack([_choose(media_of[subject], count, rng) for subject in classes])
            lengths = np.where(chosen < 0, 0, media.lengths[chosen]).ravel()
            rows = media.offsets[chosen].reshape(-1, 1) + _spread(lengths, frames, rng)
            lengths = np.minimum(lengths, frames)
            if is_video and augmented:
                rows, lengths = augment(rows, lengths, count, self._augmentations, rng)
            own = own_rows(len(rows))
            spare = max(own.stop - len(rows), 0)
            rows, lengths = (
                np.pad(rows, ((0, spare), (0, 0)))[own],
                np.pad(lengths, (0, spare))[own],
            )
            real = np.arange(frames) < lengths[:, None]
            batch = TemplateBatch.of(self._store.features[rows * real], lengths, is_video)
            if self._references is not None:
                owners = np.pad(classes.repeat(count), (0, spare))[own]
                batch = replace(batch, references=self._references[owners])
            batches.append(batch)
            sources.append(np.where(chosen < 0, -1, media.source_ids[chosen]))
        return Draw(batches, sources, classes)


def _reference(store: FeatureStore, rows: np.ndarray) -> np.ndarray:
    """The unit mean of a subject's stills if there are any, else of a sample of its clips."""
    stills = rows[~store.media.is_video[rows]]
    means = []
    for row in stills if len(stills) else rows:
        frames = store.frames(row)
        means.append(unit_rows(frames[:: len(frames) // 32 + 1].astype(np.float32)).mean(axis=0))
    return unit_rows(np.mean(means, axis=0))


def _choose(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Different media as far as they go, then the same again; -1 where there are none."""
    if not len(rows):
        return np.full(count, -1)
    return rng.permutation(rows)[np.arange(count) % len(rows)]


def _spread(lengths: np.ndarray, frames: int, rng: np.random.Generator) -> np.ndarray:
    """`[B, frames]` frame numbers in time order: one at random from each equal stretch."""
    edges = np.arange(frames + 1) * np.maximum(lengths, frames)[:, None] // frames
    return rng.integers(edges[:, :-1], edges[:, 1:])
