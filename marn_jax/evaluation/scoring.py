"""Scores protocols, given anything that turns templates into vectors."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from marn_jax.evaluation import metrics
from marn_jax.evaluation.conventions import Convention
from marn_jax.evaluation.outcome import Outcome
from marn_jax.features import protocols
from marn_jax.features.media import Media
from marn_jax.features.protocols import (
    AllPairs,
    Classification,
    Identification,
    Templates,
    Verification,
)
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import Template, read_templates

FARS = {"tar@1%": 1e-2, "tar@0.1%": 1e-3, "tar@1e-4": 1e-4, "tar@1e-5": 1e-5, "tar@1e-6": 1e-6}
_RANKS = (1, 5, 10)
_RATES = np.logspace(-6, 0, 121)  # Where curves are sampled.
_SCORES_A_BLOCK = 1 << 22
_SCORES_A_TABLE = 1 << 27
_STRICT = Convention()


class Recogniser(Protocol):
    @property
    def about(self) -> dict[str, Any]: ...

    @property
    def votes(self) -> bool: ...

    def unit_vectors(self, templates: Sequence[Template]) -> np.ndarray: ...

    def class_scores(self, templates: Sequence[Template]) -> np.ndarray: ...


class Scorer:
    """Scores protocols on one store. A template that several of them use is pooled once."""

    def __init__(
        self, recogniser: Recogniser, store: FeatureStore, convention: Convention = _STRICT
    ):
        self._recogniser, self._store, self._convention = recogniser, store, convention
        self._pooled: dict[tuple[bytes, bool], np.ndarray] = {}

    def score(self, protocol: protocols.Protocol, twin: "Scorer | None" = None) -> Outcome:
        """A `twin` has the same media at another quality: the gallery, or pairs' second sides."""
        media, twin = self._store.media, twin or self
        if isinstance(protocol, Identification):
            probes, gallery = self.vectors(protocol.probes), twin.vectors(protocol.gallery)
            return identify(protocol, media, probes, gallery, self._convention)
        if isinstance(protocol, Verification | AllPairs):
            first = self.vectors(protocol.templates)
            second = None if twin is self else twin.vectors(protocol.templates)
            if isinstance(protocol, AllPairs):
                return verify_all(protocol, media, first, second)
            return verify(protocol, media, first, second)
        templates, classes = (
            read_templates(self._store, protocol.templates),
            self._recogniser.about["classes"],
        )
        outcome = classify(protocol, media, self._recogniser.class_scores(templates), classes)
        if self._recogniser.votes:  # Each frame by itself too, as in Wildest Faces' Table 4.
            rates = [
                self._frames_right(*each, classes)
                for each in zip(templates, outcome.subjects, strict=True)
            ]
            outcome.shares["image_accuracy"] = np.array(
                [rates, outcome.shares["frame_accuracy"][1]]
            )
        return outcome

    def _frames_right(self, template: Template, subject: str, classes: list[str]) -> float:
        singles = [Template([frame[None]]) for part in template.parts for frame in part]
        if not singles:
            return 0
        scores = self._recogniser.class_scores(singles)
        return np.mean(metrics.search(scores, [subject] * len(singles), classes).ranks == 1)

    def has_collapsed(self) -> bool:
        """Whether the templates pooled so far all point one way, whoever they show."""
        vectors = [vector for vector in self._pooled.values() if vector.any()]
        return len(vectors) > 2 and bool(
            np.linalg.norm(np.mean(vectors, axis=0, dtype=float)) > 0.9995
        )

    def vectors(self, templates: Templates) -> np.ndarray:
        keys = [
            (templates[i].tobytes(), bool(templates.is_video[i])) for i in range(len(templates))
        ]
        pairs = zip(keys, read_templates(self._store, templates), strict=True)
        if new := {key: template for key, template in pairs if key not in self._pooled}:
            self._pooled |= zip(new, self._recogniser.unit_vectors(list(new.values())), strict=True)
        return np.stack([self._pooled[key] for key in keys])


class _Impostors:
    """Of up to `most` scores that come in blocks, those that can set a threshold."""

    def __init__(self, most: int):
        self.count = 0
        self._kept = max(_SCORES_A_BLOCK, int(max(FARS.values()) * most) + 1)
        self._blocks: list[np.ndarray] = []

    def add(self, scores: np.ndarray) -> None:
        self.count += len(scores)
        self._blocks.append(scores)
        if sum(map(len, self._blocks)) > 2 * self._kept:
            self._blocks = [self.highest()]

    def highest(self) -> np.ndarray:
        return metrics.keep_highest(np.concatenate(self._blocks), self._kept)


def identify(
    protocol: Identification,
    media: Media,
    probes: np.ndarray,
    gallery: np.ndarray,
    convention: Convention = _STRICT,
) -> Outcome:
    """Ranks, open-set rates, and verification over all probe-gallery pairs, from unit vectors."""
    probe_rows, gallery_rows = protocol.probes.first_media, protocol.gallery.first_media
    enrolled, empty = media.subject_ids[gallery_rows], ~gallery.any(axis=1)
    # Equal vectors must tie exactly, but a matrix product may round its columns differently.
    distinct, columns = np.unique(gallery, axis=0, return_inverse=True)
    views = [np.ones(len(gallery), bool), *(protocol.parts == p for p in np.unique(protocol.parts))]
    searches, impostors = [], _Impostors(len(probes) * len(gallery))
    step = max(_SCORES_A_BLOCK // len(gallery), 1)
    for start in range(0, len(probes), step):
        rows, block = probe_rows[start : start + step], probes[start : start + step]
        scores = (block @ distinct.T)[:, columns]
        apart = media.source_ids[rows, None] != media.source_ids[gallery_rows]
        apart |= not protocol.sources_apart
        scores[~apart | empty | ~block.any(axis=1, keepdims=True)] = -np.inf
        sought = media.subject_ids[rows]
        searches.append([metrics.search(scores[:, view], sought, enrolled[view]) for view in views])
        impostors.add(scores[apart & (sought[:, None] != enrolled)])
    whole, *parts = (
        metrics.Search(*map(np.concatenate, zip(*blocks, strict=True)))
        for blocks in zip(*searches, strict=True)
    )

    if convention.ranks_within_parts:
        whole = whole._replace(ranks=np.min([part.ranks for part in parts], axis=0))
    shares = {f"rank{k}": np.array([whole.ranks <= k, whole.mated], float) for k in _RANKS}
    rates, curves = _accept_rates(
        whole.mate_scores, whole.mated, impostors.highest(), impostors.count
    )
    limits = np.arange(1, min(len(gallery), 50) + 1)
    curves["cmc"] = np.array([limits, metrics.share_within(whole.ranks[whole.mated], limits)])
    open_set = None
    if parts := [part for part in parts if part.mated.any() and not part.mated.all()]:
        hits = [np.where(part.mated, part.hit_scores, np.nan) for part in parts]
        alarms = [np.where(part.mated, np.nan, part.best_other) for part in parts]
        open_set = np.array([hits, alarms])
        fpirs = _RATES[min(1 / max(np.sum(~part.mated) for part in parts), 0.01) <= _RATES]
        tpirs = [
            metrics.share_above(
                p.hit_scores[p.mated],
                metrics.threshold_at(p.best_other[~p.mated], fpirs, spare=convention.spare_alarms),
            )
            for p in parts
        ]
        curves["open_set"] = np.array([fpirs, np.mean(tpirs, axis=0)])
    return _outcome(
        media,
        probe_rows,
        shares | rates,
        open_set=open_set,
        spare_alarms=convention.spare_alarms,
        curves=curves,
    )


def verify_all(
    protocol: AllPairs, media: Media, vectors: np.ndarray, twins: np.ndarray | None = None
) -> Outcome:
    """TAR at FAR. Two templates make one pair or, against `twins`, one each way round."""
    rows, others = protocol.templates.first_media, vectors if twins is None else twins
    subjects, sources, empty = media.subject_ids[rows], media.source_ids[rows], ~others.any(axis=1)
    genuine, owners, impostors = [], [], _Impostors(len(rows) ** 2)
    for block in np.array_split(np.arange(len(rows)), -(-(len(rows) ** 2) // _SCORES_A_BLOCK)):
        scores = vectors[block] @ others.T
        scores[~vectors[block].any(axis=1)] = scores[:, empty] = -np.inf
        paired, same = sources[block, None] != sources, subjects[block, None] == subjects
        if twins is None:
            paired &= block[:, None] < np.arange(len(rows))
        genuine.append(scores[paired & same])
        owners.append(rows[block].repeat(np.count_nonzero(paired & same, axis=1)))
        impostors.add(scores[paired & ~same])
    scores = np.concatenate(genuine)
    rates, curves = _accept_rates(
        scores, np.ones(len(scores), bool), impostors.highest(), impostors.count
    )
    counts = {"genuine_pairs": np.array(len(scores)), "impostor_pairs": np.array(impostors.count)}
    return _outcome(media, np.concatenate(owners), rates, curves=curves, extras=counts)


def verify(
    protocol: Verification, media: Media, vectors: np.ndarray, twins: np.ndarray | None = None
) -> Outcome:
    """TAR at FAR, and accuracy if there are folds. A pair goes under its first template."""
    pairs, same = protocol.pairs, protocol.same
    if twins is not None:
        vectors, pairs = np.concatenate([vectors, twins]), pairs + np.array([0, len(vectors)])
    scores = pair_scores(vectors, pairs)
    impostors, owners = scores[~same], protocol.templates.first_media
    if protocol.folds is None:  # Only genuine pairs need rows, and the others may be millions.
        rates, curves = _accept_rates(scores[same], same[same], impostors, len(impostors))
        return _outcome(media, owners[protocol.pairs[same, 0]], rates, curves=curves)
    correct = metrics.held_out_decisions(scores, same, protocol.folds)
    _, folds, sizes = np.unique(protocol.folds, return_inverse=True, return_counts=True)
    spread = np.std(np.bincount(folds, correct) / sizes, ddof=1)
    extras = {"accuracy_fold_std": spread, "accuracy_fold_sem": spread / np.sqrt(len(sizes))}
    rates, curves = _accept_rates(scores, same, impostors, len(impostors))
    shares = {"accuracy": np.array([correct, 1 / sizes[folds]])} | rates
    return _outcome(media, owners[protocol.pairs[:, 0]], shares, curves=curves, extras=extras)


def pair_scores(vectors: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The cosine of each of `[p, 2]` pairs of unit vectors; minus infinity if either is empty.

    Multiplying all the first sides by all the second and picking from the table is far faster
    than gathering two vectors for each pair, even where most of the table goes unused.
    """
    used = [np.bincount(side, minlength=len(vectors)) > 0 for side in pairs.T]
    rows, columns = (
        (np.cumsum(flags, dtype=np.int32) - 1)[side]
        for flags, side in zip(used, pairs.T, strict=True)
    )
    first, second = vectors[used[0]], vectors[used[1]]
    scores, step = np.empty(len(pairs), vectors.dtype), max(_SCORES_A_TABLE // len(second), 1)
    for start in range(0, len(first), step):
        table = first[start : start + step] @ second.T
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
    shares = {
        "shot_accuracy": np.array([right, np.ones(len(rows))]),
        "frame_accuracy": np.array([right, frames], float),
    }
    return _outcome(media, rows, shares)


def _accept_rates(
    scores: np.ndarray, genuine: np.ndarray, impostors: np.ndarray, total: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """TAR at each FAR and the ROC curve, from the highest `impostors` of `total`."""
    if not total:
        return {}, {}
    fars = _RATES[(_RATES * total >= 1) & (_RATES * total <= len(impostors))]
    thresholds = metrics.threshold_at(impostors, np.append(list(FARS.values()), fars), total)
    rates = {
        name: np.array([scores > threshold, genuine], float)
        for (name, far), threshold in zip(FARS.items(), thresholds, strict=False)
        if far >= 1e-3 or far * total >= 10  # Lower rates only where they can be measured.
    }
    return rates, {
        "roc": np.array([fars, metrics.share_above(scores[genuine], thresholds[len(FARS) :])])
    }


def _outcome(media: Media, rows: np.ndarray, shares: dict[str, np.ndarray], **rest: Any) -> Outcome:
    columns = {name: values[rows] for name, values in media.columns.items()}
    return Outcome(media.subjects[rows], shares, columns=columns, **rest)
