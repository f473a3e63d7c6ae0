"""Runs a module on any number of templates or pairs, in a few fixed shapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from marn_jax.aggregators.calling import apply_module, score
from marn_jax.aggregators.contract import AggregatorModule, Pooled
from marn_jax.devices import (
    join_rows,
    on_accelerator,
    own_rows,
    replicate,
    replicated,
    usable_cores,
)
from marn_jax.features.extras import ExtraTypes
from marn_jax.features.templates import Template, TemplateBatch, batch_type, pad_templates
from marn_jax.inference.chunks import pool_in_chunks

FRAMES_PER_CHUNK = 16384  # Longer templates are pooled in chunks of this size.
_TILE = 128  # A method's score may hold `[n, m, E]` values, so it gets this many a side.


class _Block(NamedTuple):
    rows: list[int]
    size: int
    length: int
    is_video: bool


def pool_templates(
    module: AggregatorModule,
    variables: Any,
    templates: Sequence[Template],
    dimension: int,
    extras: ExtraTypes,
) -> Iterator[tuple[list[int], Pooled]]:
    """Batch by batch: which templates it holds, and their results before any spare rows."""
    in_chunks = [module.takes_chunks and len(each) > FRAMES_PER_CHUNK for each in templates]
    for row in np.flatnonzero(in_chunks).tolist():
        chunking = (templates[row], FRAMES_PER_CHUNK, dimension, extras)
        yield [row], pool_in_chunks(module, _on_one_device(variables), *chunking)
    shared, dtype = replicate(variables), batch_type(templates)

    def run(block: _Block) -> tuple[list[int], Pooled]:
        own = own_rows(block.size)
        shape = (own.stop - own.start, block.length, dimension)
        chosen = [templates[row] for row in block.rows[own]]
        batch = pad_templates(chosen, shape, block.is_video, 0, dtype, extras)
        return block.rows, jax.block_until_ready(_pool(module, shared, join_rows(batch)))

    # Batches side by side use a CPU's cores, or overlap a transfer with an accelerator's work.
    # Several devices must all start their programs in one order.
    threads = 1 if jax.device_count() > 1 else 2 if on_accelerator() else usable_cores()
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(run, _blocks(templates, np.flatnonzero(np.logical_not(in_chunks))))


def score_in_tiles(
    module: AggregatorModule, variables: Any, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """`[tables, n, E]` and `[tables, m, E]` to `[tables, n, m]`, by the module's own score."""
    shape = (len(first), first.shape[1], second.shape[1])
    tile = (_TILE**2 // 16, 1, 1) if shape[1:] == (1, 1) else (1, _TILE, _TILE)
    scores, variables = np.empty(shape, np.float32), _on_one_device(variables)

    def filled(vectors: np.ndarray, rows: int) -> np.ndarray:
        spare = ((0, tile[0] - len(vectors)), (0, rows - vectors.shape[1]), (0, 0))
        return np.pad(vectors.astype(np.float32, copy=False), spare, "edge")

    for place in np.ndindex(*(-(-size // step) for size, step in zip(shape, tile, strict=True))):
        tables, rows, columns = (
            slice(i * n, (i + 1) * n) for i, n in zip(place, tile, strict=True)
        )
        sides = filled(first[tables, rows], tile[1]), filled(second[tables, columns], tile[2])
        target = scores[tables, rows, columns]
        target[:] = np.asarray(_score(module, variables, *sides))[tuple(map(slice, target.shape))]
    return scores


def _blocks(templates: Sequence[Template], rows: np.ndarray) -> Iterator[_Block]:
    """Templates of like length go together. Few shapes occur, so few are compiled."""
    groups = defaultdict(list)
    for row in sorted(rows.tolist(), key=lambda row: -len(templates[row])):
        groups[templates[row].is_video, _padded_length(len(templates[row]))].append(row)
    frames_per_batch = 65536 if on_accelerator() else 4096
    for (is_video, length), own in groups.items():
        most = max(frames_per_batch // max(length, 16), 1) * jax.device_count()
        size = min(most, 1 if len(own) == 1 else 16 if len(own) <= 16 else most)
        for start in range(0, len(own), size):
            yield _Block(own[start : start + size], size, length, is_video)


def _padded_length(length: int) -> int:
    """1, 8, 64, and powers of two from there."""
    return next((n for n in (1, 8, 64) if length <= n), 1 << (length - 1).bit_length())


def _on_one_device(variables: Any) -> Any:
    return jax.device_put(jax.device_get(variables))


@partial(jax.jit, static_argnums=0)
def _pool(module: AggregatorModule, variables: Any, batch: TemplateBatch) -> Pooled:
    return jax.lax.with_sharding_constraint(apply_module(module, variables, batch), replicated())


@partial(jax.jit, static_argnums=0)
def _score(module: AggregatorModule, variables: Any, first: jax.Array, second: jax.Array) -> Any:
    with jax.default_matmul_precision("highest"):  # Near ties decide ranks.
        return jax.vmap(partial(module.apply, variables, method=score))(first, second)
