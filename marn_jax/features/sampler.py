"""Training batches of subjects x templates x frames, each a function of the seed and the step.

Sampling is a compiled function of a few tables, so it runs wherever the features are.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from marn_jax.errors import InputError
from marn_jax.features.augment import AUGMENTATIONS, augment, below
from marn_jax.features.media import group_rows
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import unit_rows

_FRAMES_PER_STILL_SET = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Picks:
    """m templates of one kind for each of S subjects, subject by subject."""

    rows: Any  # [S * m, T]: of the store, in time order; -1 is padding.
    sources: Any  # [S, m]; -1 where the subject has none of this kind.
    is_video: bool = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Draw:
    picks: list[Picks]  # The clips, then the stills.
    classes: Any  # [S]: each subject's place in the list of training subjects.
    references: Any  # [S, D] or None: each subject's mean direction.
    seed: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Pool:
    """The training media of one kind, sorted by subject."""

    bounds: Any  # [subjects + 1]: where each subject's media begin.
    media: Any  # [3, media]: first row in the store, length and source.
    is_video: bool = field(metadata={"static": True})
    templates: int = field(metadata={"static": True})
    frames: int = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampler:
    seed: Any
    pools: list[_Pool]
    probabilities: Any  # That each augmentation changes a template.
    references: Any
    subjects: int = field(metadata={"static": True})  # In a batch, as far as there are that many.

    @classmethod
    def of(
        cls,
        store: FeatureStore,
        seed: int,
        *,
        subjects: int,
        templates: int,
        stills: int,
        frames: int,
        augmentations: tuple[str, ...] = (),
        references: bool = False,
    ) -> Sampler:
        if len(store.features) >= 2**31:
            raise InputError(
                "training takes a store of fewer than 2^31 frames; use data.frame_step"
            )
        media, people = store.media, training_people(store)
        rows = np.concatenate(people)
        classes = np.repeat(np.arange(len(people)), [len(own) for own in people])
        if not media.is_video[rows].any():
            templates, stills = 0, templates
        pools = []
        for is_video, count, longest in (
            (True, templates, frames),
            (False, stills, min(frames, _FRAMES_PER_STILL_SET)),
        ):
            alike = media.is_video[rows] == is_video
            if count and alike.any():
                bounds = np.searchsorted(classes[alike], np.arange(len(people) + 1))
                table = np.array([media.offsets, media.lengths, media.source_ids])[:, rows[alike]]
                longest = min(longest, int(table[1].max()))
                pools.append(_Pool(bounds, table, is_video, count, longest))
        probabilities = [
            p if name in augmentations else 0 for name, (_, p) in AUGMENTATIONS.items()
        ]
        means = np.stack([_reference(store, own) for own in people]) if references else None
        return cls(np.int32(seed), pools, np.array(probabilities, np.float32), means, subjects)

    @property
    def people(self) -> int:
        return len(self.pools[0].bounds) - 1

    @property
    def batch_subjects(self) -> int:
        return min(self.subjects, self.people)

    @property
    def batch_frames(self) -> int:
        return self.batch_subjects * sum(pool.templates * pool.frames for pool in self.pools)

    def within(self, frames: int) -> Sampler:
        """With templates so shortened that a batch has about that many frames at most."""
        fraction = min(frames / self.batch_frames, 1)
        pools = [replace(pool, frames=max(int(pool.frames * fraction), 1)) for pool in self.pools]
        return replace(self, pools=pools)

    @jax.jit
    def draws(self, steps: Array) -> Draw:
        """The draws of `[n]` steps, along a first axis."""
        return jax.vmap(self._draw)(steps)

    def _draw(self, step: Array) -> Draw:
        people, size = self.people, self.batch_subjects
        shapes: list[tuple[int, ...]] = [(people,)]
        for pool in self.pools:
            count = size * pool.templates
            shapes += [(size, 1), (size, pool.templates), (count, pool.frames)]
            shapes += [(len(AUGMENTATIONS), 3, count, 1)]
        uniforms = _uniforms(jax.random.fold_in(jax.random.key(self.seed), step), shapes)
        classes = jax.lax.top_k(uniforms[0], size)[1]
        picks = [
            _pick(pool, classes, self.probabilities, *uniforms[1 + 4 * i : 5 + 4 * i])
            for i, pool in enumerate(self.pools)
        ]
        references = None if self.references is None else self.references[classes]
        return Draw(picks, classes, references, self.seed)


def training_people(store: FeatureStore) -> list[np.ndarray]:
    """The media of each training subject, in the order of their names."""
    media = store.media
    rows = np.flatnonzero((media.splits == "train") & (media.lengths > 0))
    names, classes = np.unique(media.subjects[rows], return_inverse=True)
    if len(names) < 2:
        raise InputError(
            f"too few subjects: {len(names)} to train on; training, validation and test need two "
            "each, so check the splits or bring more, or set pretrained to train nothing"
        )
    return [rows[group] for group in group_rows(classes)]


def _pick(pool: _Pool, classes: Array, probabilities: Array, *uniforms: Array) -> Picks:
    """Different media of each subject as far as they go, then the same again."""
    turn, for_media, for_frames, for_changes = uniforms
    first = pool.bounds[classes, None]
    count = pool.bounds[classes + 1, None] - first
    places = (_spread(count, for_media) + below(count, turn)) % jnp.maximum(count, 1)
    offsets, lengths, sources = jnp.take(pool.media, first + places, axis=1, mode="clip")
    lengths = jnp.where(count > 0, lengths, 0).reshape(-1, 1)
    rows = offsets.reshape(-1, 1) + _spread(lengths, for_frames)
    lengths = jnp.minimum(lengths, pool.frames)
    if pool.is_video:
        rows, lengths = augment(rows, lengths, pool.templates, probabilities, for_changes)
    rows = jnp.where(jnp.arange(pool.frames) < lengths, rows, -1)
    return Picks(rows, jnp.where(count > 0, sources, -1), pool.is_video)


def _spread(lengths: Array, uniforms: Array) -> Array:
    """`[B, n]` rising numbers below `[B, 1]` lengths: one at random from each equal stretch."""
    count = uniforms.shape[1]
    marks = jnp.arange(count + 1)
    whole, rest = jnp.divmod(jnp.maximum(lengths, count), count)  # A product could overflow.
    edges = marks * whole + marks * rest // count
    return edges[:, :-1] + below(jnp.diff(edges), uniforms)


def _uniforms(key: Array, shapes: list[Any]) -> list[Array]:
    """Uniform numbers of each shape, from one call, as each call is slow to compile."""
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    parts = jnp.split(jax.random.uniform(key, (ends[-1],)), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _reference(store: FeatureStore, rows: np.ndarray) -> np.ndarray:
    """The unit mean of a subject's stills if there are any, else of a sample of its clips."""
    stills = rows[~store.media.is_video[rows]]
    means = []
    for row in stills if len(stills) else rows:
        frames = store.frames(row)
        means.append(unit_rows(frames[:: len(frames) // 32 + 1].astype(np.float32)).mean(axis=0))
    return unit_rows(np.mean(means, axis=0))
