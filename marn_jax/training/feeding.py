"""Brings drawn frames to the devices.

A store that fits is put there once, and steps then sample and read it with no help from the
host. Of a larger one, each host reads its own rows of each batch from the mapped file.
"""

import weakref
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from marn_jax.devices import join_rows, own_rows, replicate, split_rows
from marn_jax.features.sampler import Draw, Sampler
from marn_jax.features.templates import TemplateBatch

_ROOM_ON_A_CPU = 2**28
_COPIES: dict[int, Array] = {}  # By the id of the array, which a sweep's cells share.


class Frames(NamedTuple):
    """Arrays that have a row for each frame."""

    features: Any
    extras: dict[str, Any]


class Feed(NamedTuple):
    """The batches of some steps, along a first axis."""

    draws: Draw
    frames: list[Frames] | None  # For each kind, `[steps, B, T, ...]`; None if the store is there.


def resident(frames: Frames) -> Frames | None:
    """The frames on every device, or None if they would take over a third of its memory."""
    memory = jax.local_devices()[0].memory_stats()
    room = memory["bytes_limit"] // 3 if memory else _ROOM_ON_A_CPU // jax.local_device_count()
    if sum(array.nbytes for array in jax.tree.leaves(frames)) > room:
        return None
    return jax.tree.map(_on_devices, frames)


def feeds(sampler: Sampler, frames: Frames, strides: Iterable[range]) -> Iterator[Feed]:
    """Every host draws the same batches."""
    if resident(frames) is not None:
        sampler = replicate(sampler)
        for steps in strides:
            yield Feed(sampler.draws(replicate(np.array(steps, np.int32))), None)
        return
    # On the host's CPU, so that drawing does not queue behind the steps in flight.
    sampler = jax.device_put(sampler, jax.local_devices(backend="cpu")[0])
    for steps in strides:
        draws, picked = jax.device_get(sampler.draws(np.array(steps, np.int32))), []
        for picks in draws.picks:
            count = picks.rows.shape[1]
            own = np.minimum(np.r_[own_rows(count)], count - 1)  # Spare rows are masked later.
            picked.append(jax.tree.map(itemgetter(picks.rows[:, own]), frames))
        yield Feed(replicate(draws), join_rows(picked, axis=1))


def batches_of(step: Feed, store: Frames | None) -> list[TemplateBatch]:
    """One step's templates, split over the devices. `store` is what `resident` gave."""
    batches, references = [], step.draws.references
    for kind, picks in enumerate(step.draws.picks):
        spare = ((0, -len(picks.rows) % jax.device_count()), (0, 0))
        rows = jnp.pad(picks.rows, spare, constant_values=-1)
        rows = jax.lax.with_sharding_constraint(rows, split_rows())
        features, extras = (
            step.frames[kind] if step.frames else jax.tree.map(itemgetter(rows), store)
        )
        own = references
        if references is not None:
            own = jnp.pad(references.repeat(picks.sources.shape[1], axis=0), spare)
        lengths = jnp.sum(rows >= 0, axis=1)
        batches.append(TemplateBatch.of(features, lengths, picks.is_video, own, extras))
    return batches


def _on_devices(array: np.ndarray) -> Array:
    if id(array) not in _COPIES:
        _COPIES[id(array)] = jax.jit(jnp.copy)(replicate(array))  # A view would pin it.
        weakref.finalize(array, _COPIES.pop, id(array))
    return _COPIES[id(array)]
