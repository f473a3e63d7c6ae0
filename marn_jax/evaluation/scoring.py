"""Each kind of protocol's outcome, from its templates' vectors. An empty template's is zero."""

from typing import Any

import numpy as np

from marn_jax.evaluation import metrics
from marn_jax.evaluation.conventions import Convention
from marn_jax.evaluation.impostors import FARS, ImpostorCollector
from marn_jax.evaluation.outcome import RANKS, Outcome
from marn_jax.evaluation.score_tables import (
    Score,
    all_pairs_tables,
    dot_products,
    gallery_tables,
    is_empty,
    pair_scores,
)
from marn_jax.features.media import Media
from marn_jax.features.protocols import AllPairs, Classification, Identification, Verification

_RATES = np.logspace(-6, 0, 121)  # Where curves are sampled.
_STRICT = Convention()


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
    enrolled, empty = owners[len(probes) :], is_empty(gallery)
    views = [np.ones(len(gallery), bool), *(protocol.parts == p for p in np.unique(protocol.parts))]
    searches, impostors = [], ImpostorCollector(len(probes) * len(gallery), len(people))
    for block, scores, apart in gallery_tables(protocol, media, probes, gallery, score):
        sought = owners[block]
        searches.append([metrics.search(scores[:, view], sought, enrolled[view]) for view in views])
        impostors.add_table(scores, apart & (sought[:, None] != enrolled), sought, enrolled)
    whole, *parts = (
        metrics.Search(*map(np.concatenate, zip(*blocks, strict=True)))
        for blocks in zip(*searches, strict=True)
    )

    if convention.ranks_within_parts:
        whole = whole._replace(ranks=np.min([part.ranks for part in parts], axis=0))
    verdicts = {name: np.array([whole.ranks <= k, whole.mated], float) for name, k in RANKS.items()}
    rates, curves, thresholds = _accept_rates(whole.mate_scores, whole.mated, impostors)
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
        ranks=whole.ranks,
        roc_thresholds=thresholds,
        impostors=impostors.thinned(),
    )


def verify_all(
    protocol: AllPairs,
    media: Media,
    vectors: np.ndarray,
    twins: np.ndarray | None = None,
    score: Score = dot_products,
) -> Outcome:
    """TAR at FAR."""
    rows, others = protocol.templates.first_media, vectors if twins is None else twins
    people, subjects = _people(media, rows)
    empty_first, empty = is_empty(vectors), is_empty(others)
    genuine, owners = [], []
    impostors = ImpostorCollector(len(rows) ** 2 // (2 if twins is None else 1), len(people))
    for block, scores, paired in all_pairs_tables(protocol, media, vectors, twins, score):
        same = subjects[block, None] == subjects
        genuine.append(scores[paired & same])
        owners.append(rows[block].repeat(np.count_nonzero(paired & same, axis=1)))
        impostors.add_table(scores, paired & ~same, subjects[block], subjects)
    scores = np.concatenate(genuine)
    rates, curves, thresholds = _accept_rates(scores, np.ones(len(scores), bool), impostors)
    counts = _counts(people, empty_first, empty, len(scores), impostors.count)
    return _outcome(
        media,
        np.concatenate(owners),
        rates,
        curves=curves,
        counts=counts | {"unreadable": int(np.sum(empty_first | empty))},
        people=people,
        genuine=scores,
        roc_thresholds=thresholds,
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
    used, empty = uses.any(axis=0), is_empty(vectors)
    owners = np.zeros(len(rows), int)
    people, owners[used] = _people(media, rows[used])
    impostors = ImpostorCollector(len(pairs), len(people))
    impostors.add_pairs(scores, pairs, same, owners, uses.sum(axis=0))
    counts = _counts(people, empty[uses[0] > 0], empty[uses[1] > 0], same.sum(), impostors.count)

    # Without folds only genuine pairs need rows, and the others may be millions.
    kept = same if protocol.folds is None else slice(None)
    verdicts, curves, thresholds = _accept_rates(scores[kept], same[kept], impostors)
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
        roc_thresholds=thresholds,
        impostors=impostors.thinned(),
        partners=owners[pairs[kept, 1]],
    )


def classify(
    protocol: Classification, media: Media, scores: np.ndarray, classes: list[str]
) -> Outcome:
    """Wildest Faces' accuracies: a shot counts once, or once for each of its frames."""
    rows = protocol.templates.first_media
    frames = np.add.reduceat(media.lengths[protocol.templates.media], protocol.templates.starts)
    ranks = metrics.search(scores, media.subjects[rows], classes).ranks
    ranks[frames == 0] = np.inf
    right = ranks == 1
    verdicts = {
        "shot_accuracy": np.array([right, np.ones(len(rows))]),
        "frame_accuracy": np.array([right, frames], float),
    }
    people = np.unique(media.subjects[rows])
    counts = _counts(people, frames == 0, np.zeros(len(classes), bool), 0, 0)
    return _outcome(media, rows, verdicts, counts=counts, ranks=ranks)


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
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], np.ndarray | None]:
    """TAR at each FAR, the ROC curve and its thresholds."""
    impostors, total = collected.highest(), collected.count
    if not total or not genuine.any():
        return {}, {}, None
    fars = _RATES[(_RATES * total >= 1) & (_RATES * total <= len(impostors))]
    thresholds = metrics.threshold_at(impostors, np.append(list(FARS.values()), fars), total)
    rates = {
        name: np.array([scores > threshold, genuine], float)
        for (name, far), threshold in zip(FARS.items(), thresholds, strict=False)
        if far >= 1e-3 or far * total >= 10  # Lower rates only where they can be measured.
    }
    thresholds = thresholds[len(FARS) :]
    roc = np.array([fars, metrics.fraction_above(scores[genuine], thresholds)])
    return rates, {"roc": roc}, thresholds


def _outcome(
    media: Media, rows: np.ndarray, verdicts: dict[str, np.ndarray], **rest: Any
) -> Outcome:
    columns = {name: _in_one_case(values)[rows] for name, values in media.columns.items()}
    return Outcome(media.subjects[rows], verdicts, columns=columns, **rest)


def _in_one_case(values: np.ndarray) -> np.ndarray:
    """`Door` and `door` are one group, named as it first appears."""
    _, first, groups = np.unique(np.char.lower(values), return_index=True, return_inverse=True)
    return values[first][groups]
