"""Brings drawn frames to the devices.

A store that fits is put there once, and steps then sample and read it with no help from the
host. Of a larger one, each host reads its own rows of each batch from the mapped file.
"""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from marn_jax.devices import join_rows, own_rows, replicate, split_rows
from marn_jax.features.sampler import Draw, Sampler
from marn_jax.features.templates import TemplateBatch

_ROOM_ON_A_CPU = 2**28
_COPIES: dict[int, Array] = {}  # By the id of the features, which a sweep's cells share.


class Feed(NamedTuple):
    """The batches of some steps, along a first axis."""

    draws: Draw
    frames: list[Array] | None  # For each kind, `[steps, B, T, D]`; None if the store is there.


def resident(features: np.ndarray) -> Array | None:
    """The features on every device, or None if they would take over a third of its memory."""
    memory = jax.local_devices()[0].memory_stats()
    room = memory["bytes_limit"] // 3 if memory else _ROOM_ON_A_CPU // jax.local_device_count()
    if features.nbytes > room:
        return None
    if id(features) not in _COPIES:
        _COPIES[id(features)] = jax.jit(jnp.copy)(replicate(features))  # A view would pin them.
        weakref.finalize(features, _COPIES.pop, id(features))
    return _COPIES[id(features)]


def feeds(sampler: Sampler, features: np.ndarray, strides: Iterable[range]) -> Iterator[Feed]:
    """Every host draws the same batches."""
    if resident(features) is not None:
        sampler = replicate(sampler)
        for steps in strides:
            yield Feed(sampler.draws(replicate(np.array(steps, np.int32))), None)
        return
    # On the host's CPU, so that drawing does not queue behind the steps in flight.
    sampler = jax.device_put(sampler, jax.local_devices(backend="cpu")[0])
    for steps in strides:
        draws = jax.device_get(sampler.draws(np.array(steps, np.int32)))
        frames = []
        for picks in draws.picks:
            count = picks.rows.shape[1]
            own = np.minimum(np.r_[own_rows(count)], count - 1)  # Spare rows are masked later.
            frames.append(features[picks.rows[:, own]])
        yield Feed(replicate(draws), join_rows(frames, axis=1))


def batches_of(step: Feed, store: Any) -> list[TemplateBatch]:
    """One step's templates, split over the devices. `store` is what `resident` gave."""
    batches, references = [], step.draws.references
    for kind, picks in enumerate(step.draws.picks):
        spare = ((0, -len(picks.rows) % jax.device_count()), (0, 0))
        rows = jnp.pad(picks.rows, spare, constant_values=-1)
        rows = jax.lax.with_sharding_constraint(rows, split_rows())
        frames = store[rows] if step.frames is None else step.frames[kind]
        own = references
        if references is not None:
            own = jnp.pad(references.repeat(picks.sources.shape[1], axis=0), spare)
        batches.append(TemplateBatch.of(frames, jnp.sum(rows >= 0, axis=1), picks.is_video, own))
    return batches
