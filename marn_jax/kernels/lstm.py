"""Faster forms of `aggregators.recurrence.plain_scan`, which gives the shapes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from marn_jax.devices import on_accelerator

State = tuple[Array, Array]  # Hidden and cell, each `[directions, count, B, hidden]`.
Step = tuple[Array, Array]  # The projected input, and whether the state carries on.
Cell = Callable[[Array, Array], State]
Scan = Callable[..., tuple[Array, Array]]

_ROWS_TO_FILL_A_CPU = 64


def fastest_scan(plain: Scan, cell: Cell, mask: Array) -> Scan:
    """For a batch with this `[B, T]` mask.

    A product of few rows is bound by reading its weights, so several steps' inputs are projected
    together: all of them on an accelerator, and on a CPU as many as stay in its cache.
    """
    rows, length = mask.shape
    if on_accelerator():
        return partial(_blocked_scan, cell, length, None)
    block = math.gcd(length, 16 if rows >= 8 else 64)
    if rows >= _ROWS_TO_FILL_A_CPU or block == 1:
        return plain
    used = mask.reshape(rows, -1, block).any(axis=(0, 2)) if block < length else None
    return partial(_blocked_scan, cell, block, used)


def _blocked_scan(
    cell: Cell,
    block: int,
    used: Array | None,
    kernel: Array,
    bias: Array,
    inputs: Array,
    carries: Array,
    start: Array,
) -> tuple[Array, Array]:
    """`block` steps at a time. Blocks that are not `used` hold only padding, and are skipped."""
    of_input, of_hidden = jnp.split(kernel, [inputs.shape[-1]], axis=2)

    def step(held: tuple[State, Step], following: Step) -> tuple[tuple[State, Step], Array]:
        state, (projected, carry) = held
        hidden, memory = (part * carry[:, None, :, None] for part in state)
        state = cell(projected + hidden.astype(kernel.dtype) @ of_hidden, memory)
        return (state, following), state[0]

    def run(state: State, inputs: Array, carries: Array) -> tuple[State, Array]:
        _, _, _, rows, width = inputs.shape
        flat = jnp.moveaxis(inputs, 0, 2).reshape(*inputs.shape[1:3], block * rows, width)
        flat = jnp.broadcast_to(flat, (*kernel.shape[:2], *flat.shape[2:]))
        projected = (flat @ of_input + bias).reshape(*kernel.shape[:2], block, rows, -1)
        projected = jnp.moveaxis(projected, 2, 0)
        # Each step is handed its input by the one before: XLA's CPU code for the gates is
        # slower if it also has to slice.
        following = (jnp.roll(projected, -1, axis=0), jnp.roll(carries, -1, axis=0))
        (state, _), outputs = lax.scan(step, (state, (projected[0], carries[0])), following)
        return state, outputs

    def skip(state: State, *_: Array) -> tuple[State, Array]:
        return state, jnp.zeros((block, *state[0].shape))

    def run_or_skip(state: State, now: Any) -> tuple[State, Array]:
        *given, is_used = now
        if is_used is None:
            return run(state, *given)
        return lax.cond(is_used, run, skip, state, *given)

    def shifted(sequence: Array, sign: int) -> Array:
        """Going backward the unused blocks come first, so they are moved to the end."""
        if used is None or sequence.shape[1] == 1:
            return sequence
        backward = jnp.roll(sequence[:, 1], sign * block * jnp.sum(~used), axis=0)
        return jnp.stack([sequence[:, 0], backward], axis=1)

    blocks = [shifted(each, -1).reshape(-1, block, *each.shape[1:]) for each in (inputs, carries)]
    last, outputs = lax.scan(run_or_skip, (start[:, 0], start[:, 1]), (*blocks, used))
    return jnp.stack(last, axis=1), shifted(outputs.reshape(-1, *outputs.shape[2:]), 1)
