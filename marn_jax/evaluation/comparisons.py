"""Every score of a protocol with its two templates' names, computed again whenever it is read."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from marn_jax.evaluation.score_tables import (
    Score,
    ScoreTable,
    all_pairs_tables,
    gallery_tables,
    pair_scores,
)
from marn_jax.features.media import Media
from marn_jax.features.protocols import (
    AllPairs,
    Classification,
    Identification,
    MediaGroups,
    Verification,
)

_PAIRS_PER_BLOCK = 1 << 22
_MEDIA_NAMED = 3


class Side(NamedTuple):
    """The probes, the gallery, or the templates that pairs are made of."""

    names: np.ndarray
    subjects: np.ndarray
    media: np.ndarray  # The row of each one's longest medium; -1 for a class.
    pooled: dict[str, list[str]]  # The names of the media in each template that has several.


class Pairs(NamedTuple):
    """Of shape `[p]`."""

    first: np.ndarray  # Into each side.
    second: np.ndarray
    scores: np.ndarray
    same: np.ndarray
    genuine: np.ndarray  # As `same`, but of a probe's mates only the best counts.
    folds: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Comparisons:
    first: Side
    second: Side
    pairs: Callable[[], Iterator[Pairs]]
    tables: Callable[[], Iterator[ScoreTable]] | None = None  # Where probes are searched for.


def of_search(
    protocol: Identification, media: Media, probes: np.ndarray, gallery: np.ndarray, score: Score
) -> Comparisons:
    first, second = _side(protocol.probes, media), _side(protocol.gallery, media)
    tables = partial(gallery_tables, protocol, media, probes, gallery, score)
    return Comparisons(first, second, partial(_cells, tables, first, second, True), tables)


def of_classes(
    protocol: Classification, media: Media, scores: np.ndarray, classes: list[str]
) -> Comparisons:
    first = _side(protocol.templates, media)
    second = Side(np.array(classes), np.array(classes), np.full(len(classes), -1), {})

    def tables() -> Iterator[ScoreTable]:
        known = np.where(media.lengths[first.media, None] > 0, scores, -np.inf)
        yield ScoreTable(np.arange(len(scores)), known, np.ones(scores.shape, bool))

    return Comparisons(first, second, partial(_cells, tables, first, second, True), tables)


def of_pairs(
    protocol: Verification | AllPairs,
    media: Media,
    vectors: np.ndarray,
    twins: np.ndarray | None,
    score: Score,
) -> Comparisons:
    side = _side(protocol.templates, media)
    if isinstance(protocol, AllPairs):
        tables = partial(all_pairs_tables, protocol, media, vectors, twins, score)
        return Comparisons(side, side, partial(_cells, tables, side, side, False))

    def listed() -> Iterator[Pairs]:
        # All at once, as in `verify`: other blocks could round a score to the other side of a tie.
        if twins is None:
            scores = pair_scores(vectors, protocol.pairs, score=score)
        else:
            shifted = protocol.pairs + np.array([0, len(vectors)])
            scores = pair_scores(np.concatenate([vectors, twins]), shifted, score=score)
        for start in range(0, len(scores), _PAIRS_PER_BLOCK):
            block = slice(start, start + _PAIRS_PER_BLOCK)
            (first, second), same = protocol.pairs[block].T, protocol.same[block]
            folds = None if protocol.folds is None else protocol.folds[block]
            yield Pairs(first, second, scores[block], same, same, folds)

    return Comparisons(side, side, listed)


def subject_ids(first: Side, second: Side) -> list[np.ndarray]:
    """Numbers that agree where the two sides' subjects do."""
    ids = np.unique(np.concatenate([first.subjects, second.subjects]), return_inverse=True)[1]
    return np.split(ids, [len(first.subjects)])


def _cells(
    tables: Callable[[], Iterator[ScoreTable]], first: Side, second: Side, is_search: bool
) -> Iterator[Pairs]:
    sought, enrolled = subject_ids(first, second)
    for rows, scores, compared in tables():
        genuine = same = sought[rows, None] == enrolled
        if is_search:
            best = np.where(same, scores, -np.inf).argmax(axis=1)
            genuine = same & (best[:, None] == np.arange(len(enrolled)))
        row, column = np.nonzero(compared)
        yield Pairs(rows[row], column, scores[compared], same[compared], genuine[compared])


def _side(templates: MediaGroups, media: Media) -> Side:
    """A template is named after its media. Long lists are cut short, and numbered if then alike."""
    names, rows = media.names[templates.first_media].tolist(), templates.first_media.copy()
    pooled: dict[str, list[str]] = {}
    taken: Counter[str] = Counter()
    for index in np.flatnonzero(templates.sizes > 1).tolist():
        own = media.names[templates[index]].tolist()
        name = " + ".join(own) if len(own) <= _MEDIA_NAMED else f"{own[0]} + {len(own) - 1} more"
        taken[name] += 1
        names[index] = name if taken[name] == 1 else f"{name} ({taken[name]})"
        pooled[names[index]] = own
        rows[index] = templates[index][media.lengths[templates[index]].argmax()]
    return Side(np.array(names), media.subjects[rows], rows, pooled)
