"""Each kind of protocol's outcome, from its templates' vectors. An empty template's is zero."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marn_jax.evaluation import metrics
from marn_jax.evaluation.conventions import Convention
from marn_jax.evaluation.impostors import FARS, ImpostorCollector
from marn_jax.evaluation.outcome import RANKS, Outcome
from marn_jax.features.media import Media
from marn_jax.features.protocols import AllPairs, Classification, Identification, Verification

_RATES = np.logspace(-6, 0, 121)  # Where curves are sampled.
_SCORES_PER_BLOCK = 1 << 22
_SCORES_PER_TABLE = 1 << 27
_CELLS_PER_PAIR = 64  # A list that uses less of its table than this is scored pair by pair.
_STRICT = Convention()

Score = Callable[
    [np.ndarray, np.ndarray], np.ndarray
]  # `[..., n, E]`, `[..., m, E]`: `[..., n, m]`


def dot_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosines of unit vectors."""
    return first @ second.mT


def identify(
    protocol: Identification,
    media: Media,
    probes: np.ndarray,
    gallery: np.ndarray,
    convention: Convention = _STRICT,
    score: Score = dot_products,
) -> Outcome:
    """Ranks, open-set rates, and verification over all probe-gallery pairs."""
    probe_rows, gallery_rows = protocol.probes.first_media, protocol.gallery.first_media
    people, owners = _people(media, np.concatenate([probe_rows, gallery_rows]))
    enrolled, empty = owners[len(probes) :], ~gallery.any(axis=1)
    # Equal vectors must tie exactly, but a matrix product may round its columns differently.
    distinct, columns = np.unique(gallery, axis=0, return_inverse=True)
    views = [np.ones(len(gallery), bool), *(protocol.parts == p for p in np.unique(protocol.parts))]
    searches, impostors = [], ImpostorCollector(len(probes) * len(gallery), len(people))
    step = max(_SCORES_PER_BLOCK // len(gallery), 1)
    for start in range(0, len(probes), step):
        rows, block = probe_rows[start : start + step], probes[start : start + step]
        scores = score(block, distinct)[:, columns]
        apart = media.source_ids[rows, None] != media.source_ids[gallery_rows]
        apart |= not protocol.sources_apart
        scores[~apart | empty | ~block.any(axis=1, keepdims=True)] = -np.inf
        sought = owners[start : start + len(rows)]
        searches.append([metrics.search(scores[:, view], sought, enrolled[view]) for view in views])
        impostors.add_table(scores, apart & (sought[:, None] != enrolled), sought, enrolled)
    whole, *parts = (
        metrics.Search(*map(np.concatenate, zip(*blocks, strict=True)))
        for blocks in zip(*searches, strict=True)
    )

    if convention.ranks_within_parts:
        whole = whole._replace(ranks=np.min([part.ranks for part in parts], axis=0))
    verdicts = {name: np.array([whole.ranks <= k, whole.mated], float) for name, k in RANKS.items()}
    rates, curves = _accept_rates(whole.mate_scores, whole.mated, impostors)
    limits = np.arange(1, min(len(gallery), 50) + 1)
    curves["cmc"] = np.array([limits, metrics.fraction_within(whole.ranks[whole.mated], limits)])
    open_set = None
    if parts := [part for part in parts if part.mated.any() and not part.mated.all()]:
        hits = [np.where(part.mated, part.hit_scores, np.nan) for part in parts]
        alarms = [np.where(part.mated, np.nan, part.best_other) for part in parts]
        open_set = np.array([hits, alarms])
        fpirs = _RATES[_RATES * min(np.sum(~part.mated) for part in parts) >= 1]
        tpirs = [
            metrics.fraction_above(
                p.hit_scores[p.mated],
                metrics.threshold_at(p.best_other[~p.mated], fpirs, spare=convention.spare_alarms),
            )
            for p in parts
        ]
        curves["open_set"] = np.array([fpirs, np.mean(tpirs, axis=0)])
    return _outcome(
        media,
        probe_rows,
        verdicts | rates,
        open_set=open_set,
        spare_alarms=convention.spare_alarms,
        curves=curves,
        counts=_counts(people, ~probes.any(axis=1), empty, whole.mated.sum(), impostors.count),
        people=people,
        genuine=whole.mate_scores,
        impostors=impostors.thinned(),
    )


def verify_all(
    protocol: AllPairs,
    media: Media,
    vectors: np.ndarray,
    twins: np.ndarray | None = None,
    score: Score = dot_products,
) -> Outcome:
    """TAR at FAR. Two templates make one pair or, against `twins`, one each way round."""
    rows, others = protocol.templates.first_media, vectors if twins is None else twins
    (people, subjects), sources = _people(media, rows), media.source_ids[rows]
    empty_first, empty = _is_empty(vectors), _is_empty(others)
    genuine, owners = [], []
    impostors = ImpostorCollector(len(rows) ** 2 // (2 if twins is None else 1), len(people))
    for block in np.array_split(np.arange(len(rows)), -(-(len(rows) ** 2) // _SCORES_PER_BLOCK)):
        scores = score(vectors[block], others)
        scores[empty_first[block]] = scores[:, empty] = -np.inf
        paired, same = sources[block, None] != sources, subjects[block, None] == subjects
        if twins is None:
            paired &= block[:, None] < np.arange(len(rows))
        genuine.append(scores[paired & same])
        owners.append(rows[block].repeat(np.count_nonzero(paired & same, axis=1)))
        impostors.add_table(scores, paired & ~same, subjects[block], subjects)
    scores = np.concatenate(genuine)
    rates, curves = _accept_rates(scores, np.ones(len(scores), bool), impostors)
    counts = _counts(people, empty_first, empty, len(scores), impostors.count)
    return _outcome(
        media,
        np.concatenate(owners),
        rates,
        curves=curves,
        counts=counts | {"unreadable": int(np.sum(empty_first | empty))},
        people=people,
        genuine=scores,
        impostors=impostors.thinned(),
    )


def verify(
    protocol: Verification,
    media: Media,
    vectors: np.ndarray,
    twins: np.ndarray | None = None,
    score: Score = dot_products,
) -> Outcome:
    """TAR at FAR, and accuracy if there are folds. A pair goes under its first template."""
    pairs, same, rows = protocol.pairs, protocol.same, protocol.templates.first_media
    if twins is not None:
        vectors, pairs = np.concatenate([vectors, twins]), pairs + np.array([0, len(vectors)])
        rows = np.tile(rows, 2)
    uses = np.array([np.bincount(side, minlength=len(vectors)) for side in pairs.T])
    scores = pair_scores(vectors, pairs, uses, score)
    used, empty = uses.any(axis=0), _is_empty(vectors)
    owners = np.zeros(len(rows), int)
    people, owners[used] = _people(media, rows[used])
    impostors = ImpostorCollector(len(pairs), len(people))
    impostors.add_pairs(scores, pairs, same, owners, uses.sum(axis=0))
    counts = _counts(people, empty[uses[0] > 0], empty[uses[1] > 0], same.sum(), impostors.count)

    # Without folds only genuine pairs need rows, and the others may be millions.
    kept = same if protocol.folds is None else slice(None)
    verdicts, curves = _accept_rates(scores[kept], same[kept], impostors)
    extras = {}
    if protocol.folds is not None:
        correct = metrics.held_out_decisions(scores, same, protocol.folds)
        _, folds, sizes = np.unique(protocol.folds, return_inverse=True, return_counts=True)
        spread = np.std(np.bincount(folds, correct) / sizes, ddof=1)
        extras = {"accuracy_fold_std": spread, "accuracy_fold_sem": spread / np.sqrt(len(sizes))}
        verdicts = {"accuracy": np.array([correct, 1 / sizes[folds]])} | verdicts
    return _outcome(
        media,
        rows[pairs[kept, 0]],
        verdicts,
        curves=curves,
        extras=extras,
        counts=counts | {"unreadable": int(np.sum(empty & used))},
        people=people,
        genuine=scores[kept],
        impostors=impostors.thinned(),
        partners=owners[pairs[kept, 1]],
    )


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
        return np.where(_is_empty(vectors)[pairs].any(axis=1), -np.inf, scores)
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


def classify(
    protocol: Classification, media: Media, scores: np.ndarray, classes: list[str]
) -> Outcome:
    """Wildest Faces' accuracies: a shot counts once, or once for each of its frames."""
    rows = protocol.templates.first_media
    frames = np.add.reduceat(media.lengths[protocol.templates.media], protocol.templates.starts)
    right = (metrics.search(scores, media.subjects[rows], classes).ranks == 1) & (frames > 0)
    verdicts = {
        "shot_accuracy": np.array([right, np.ones(len(rows))]),
        "frame_accuracy": np.array([right, frames], float),
    }
    people = np.unique(media.subjects[rows])
    counts = _counts(people, frames == 0, np.zeros(len(classes), bool), 0, 0)
    return _outcome(media, rows, verdicts, counts=counts)


def _is_empty(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(~vectors.any(axis=1))


def _people(media: Media, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The names of those whom the media show, in order, and each medium's place among them."""
    _, first, places = np.unique(media.subject_ids[rows], return_index=True, return_inverse=True)
    return media.subjects[rows[first]], places


def _counts(
    people: np.ndarray, empty_probes: Any, empty_gallery: Any, genuine: Any, impostor: int
) -> dict[str, int]:
    return {
        "subjects": len(people),
        "probes": len(empty_probes),
        "gallery": len(empty_gallery),
        "genuine": int(genuine),
        "impostor": impostor,
        "unreadable": int(empty_probes.sum() + empty_gallery.sum()),
    }


def _accept_rates(
    scores: np.ndarray, genuine: np.ndarray, collected: ImpostorCollector
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """TAR at each FAR and the ROC curve."""
    impostors, total = collected.highest(), collected.count
    if not total or not genuine.any():
        return {}, {}
    fars = _RATES[(_RATES * total >= 1) & (_RATES * total <= len(impostors))]
    thresholds = metrics.threshold_at(impostors, np.append(list(FARS.values()), fars), total)
    rates = {
        name: np.array([scores > threshold, genuine], float)
        for (name, far), threshold in zip(FARS.items(), thresholds, strict=False)
        if far >= 1e-3 or far * total >= 10  # Lower rates only where they can be measured.
    }
    return rates, {
        "roc": np.array([fars, metrics.fraction_above(scores[genuine], thresholds[len(FARS) :])])
    }


def _outcome(
    media: Media, rows: np.ndarray, verdicts: dict[str, np.ndarray], **rest: Any
) -> Outcome:
    columns = {name: _in_one_case(values)[rows] for name, values in media.columns.items()}
    return Outcome(media.subjects[rows], verdicts, columns=columns, **rest)


def _in_one_case(values: np.ndarray) -> np.ndarray:
    """`Door` and `door` are one group, named as it first appears."""
    _, first, groups = np.unique(np.char.lower(values), return_index=True, return_inverse=True)
    return values[first][groups]
