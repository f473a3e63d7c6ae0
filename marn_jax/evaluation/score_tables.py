"""The scores that a protocol asks for, in blocks of bounded size. An empty template is zero."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from marn_jax.features.media import Media
from marn_jax.features.protocols import AllPairs, Identification

_SCORES_PER_BLOCK = 1 << 22
_SCORES_PER_TABLE = 1 << 27
_CELLS_PER_PAIR = 64  # A list that uses less of its table than this is scored pair by pair.

# From `[..., n, E]` and `[..., m, E]` to `[..., n, m]`.
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ScoreTable(NamedTuple):
    """Some of the first side's templates against all of the second's."""

    rows: np.ndarray  # [n]
    scores: np.ndarray  # [n, m]
    compared: np.ndarray  # [n, m]: the cells that the protocol counts.


def dot_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosines of unit vectors."""
    return first @ second.mT


def gallery_tables(
    protocol: Identification, media: Media, probes: np.ndarray, gallery: np.ndarray, score: Score
) -> Iterator[ScoreTable]:
    probe_rows, gallery_rows = protocol.probes.first_media, protocol.gallery.first_media
    # Equal vectors must tie exactly, but a matrix product may round its columns differently.
    distinct, columns = np.unique(gallery, axis=0, return_inverse=True)
    empty, step = is_empty(gallery), max(_SCORES_PER_BLOCK // len(gallery), 1)
    for block in np.split(np.arange(len(probes)), range(step, len(probes), step)):
        scores = score(probes[block], distinct)[:, columns]
        apart = media.source_ids[probe_rows[block], None] != media.source_ids[gallery_rows]
        apart |= not protocol.sources_apart
        scores[~apart | empty | is_empty(probes[block])[:, None]] = -np.inf
        yield ScoreTable(block, scores, apart)


def all_pairs_tables(
    protocol: AllPairs, media: Media, vectors: np.ndarray, twins: np.ndarray | None, score: Score
) -> Iterator[ScoreTable]:
    """Two templates make one pair or, against `twins`, one each way round."""
    others, every = vectors if twins is None else twins, np.arange(len(vectors))
    sources, empty = media.source_ids[protocol.templates.first_media], is_empty(others)
    for block in np.array_split(every, -(-(len(every) ** 2) // _SCORES_PER_BLOCK)):
        scores = score(vectors[block], others)
        scores[is_empty(vectors[block])] = scores[:, empty] = -np.inf
        paired = sources[block, None] != sources
        if twins is None:
            paired &= block[:, None] < every
        yield ScoreTable(block, scores, paired)


def pair_scores(
    vectors: np.ndarray, pairs: np.ndarray, uses: Any = None, score: Score = dot_products
) -> np.ndarray:
    """The score of each of `[p, 2]` pairs of vectors; minus infinity if either is empty.

    Scoring all the first sides against all the second and picking from the table is far faster
    than gathering two vectors for each pair, even where most of the table goes unused.
    `uses`, if it is at hand, is how often each vector is on each side: `[2, vectors]`.
    """
    if uses is None:
        uses = np.array([np.bincount(side, minlength=len(vectors)) for side in pairs.T])
    used = uses > 0
    if np.prod(used.sum(axis=1)) > _CELLS_PER_PAIR * len(pairs):
        blocks = np.array_split(pairs, -(-len(pairs) * vectors.shape[1] // _SCORES_PER_BLOCK))
        scores = np.concatenate([score(*vectors[block.T, None])[:, 0, 0] for block in blocks])
        return np.where(is_empty(vectors)[pairs].any(axis=1), -np.inf, scores)
    rows, columns = (
        (np.cumsum(flags, dtype=np.int32) - 1)[side]
        for flags, side in zip(used, pairs.T, strict=True)
    )
    first, second = vectors[used[0]], vectors[used[1]]
    scores, step = np.empty(len(pairs), vectors.dtype), max(_SCORES_PER_TABLE // len(second), 1)
    for start in range(0, len(first), step):
        table = score(first[start : start + step], second)
        table[~first[start : start + step].any(axis=1)] = table[:, ~second.any(axis=1)] = -np.inf
        own = slice(None) if step >= len(first) else rows // step == start // step
        scores[own] = table.take((rows[own] - start) * len(second) + columns[own])
    return scores


def is_empty(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(~vectors.any(axis=1))
