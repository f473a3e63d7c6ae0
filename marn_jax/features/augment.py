"""Augmentation in feature space: it only changes which stored frames a template reads."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

# Each takes and returns the rows of the store, `[B, T]`, and how many of them are real, `[B, 1]`.
# `uniforms` are random numbers in [0, 1), `[2, B, 1]`.
Frames = tuple[Array, Array]


def augment(
    rows: Array, lengths: Array, per_subject: int, probabilities: Array, uniforms: Array
) -> Frames:
    """Applies each change to a template with its probability; `per_subject` of them are adjacent.

    `uniforms` is `[changes, 3, B, 1]`.
    """
    for (change, _), probability, own in zip(
        AUGMENTATIONS.values(), probabilities, uniforms, strict=True
    ):
        chosen = (own[0] < probability) & (lengths > 0)
        new_rows, new_lengths = change(rows, lengths, per_subject, own[1:])
        rows, lengths = jnp.where(chosen, new_rows, rows), jnp.where(chosen, new_lengths, lengths)
    return rows, lengths


def below(bounds: Array, uniforms: Array) -> Array:
    """Uniform numbers in [0, 1) as whole numbers from 0 to `bounds - 1`."""
    return jnp.minimum((uniforms * bounds).astype(jnp.int32), bounds - 1)


def _stretch(lengths: Array, low: float, high: float, uniforms: Array) -> tuple[Array, Array]:
    """The first frame and the size, each `[B, 1]`, of a random part of each template."""
    sizes = (lengths * (low + (high - low) * uniforms[0])).astype(jnp.int32)
    return below(lengths - sizes + 1, uniforms[1]), sizes


def _shorten(rows: Array, lengths: Array, _: int, uniforms: Array) -> Frames:
    first, sizes = _stretch(lengths, 0, 1, uniforms)
    return _take(rows, lengths, first + jnp.arange(rows.shape[1])), jnp.maximum(sizes, 1)


def _stall(rows: Array, lengths: Array, _: int, uniforms: Array) -> Frames:
    """One frame is held for up to 80% of the clip, and the others are thinned to make room."""
    first, sizes = _stretch(lengths, 0.2, 0.8, uniforms)
    times = jnp.arange(rows.shape[1])
    moving = times - jnp.clip(times - first, 0, sizes)
    return _take(rows, lengths, moving * lengths // jnp.maximum(lengths - sizes, 1)), lengths


def _intrude(rows: Array, lengths: Array, per_subject: int, uniforms: Array) -> Frames:
    """A stretch of the neighbouring subject's clip replaces up to 40% of the frames."""
    first, sizes = _stretch(lengths, 0.1, 0.4, uniforms)
    times = jnp.arange(rows.shape[1])
    donors, donor_lengths = (jnp.roll(each, per_subject, axis=0) for each in (rows, lengths))
    replaced = (times >= first) & (times < first + sizes) & (times < donor_lengths)
    return jnp.where(replaced, donors, rows), lengths


def _take(rows: Array, lengths: Array, times: Array) -> Array:
    return jnp.take_along_axis(rows, jnp.minimum(times, lengths - 1), axis=1, mode="clip")


AUGMENTATIONS: dict[str, tuple[Callable[..., Frames], float]] = {
    "lengths": (_shorten, 0.25),
    "wrong_person": (_intrude, 0.1),
    "stalls": (_stall, 0.25),
}
