"""Scores protocols, given anything that turns templates into vectors."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from marn_jax.evaluation import metrics
from marn_jax.evaluation.outcome import Outcome
from marn_jax.features import protocols
from marn_jax.features.media import Media
from marn_jax.features.protocols import Classification, Identification, Templates, Verification
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import Template, read_templates

CONVENTIONS = {
    "score": "cosine",
    "ties": "count as misses",
    "empty templates": "stay in the denominator as misses",
    "threshold": "the best true rate whose false rate is at most the target",
    "closed set": "ranks in the whole gallery",
    "open set": "mean over the gallery's two halves",
}
FARS = {"tar@0.1%": 1e-3, "tar@1%": 1e-2}
_RANKS = (1, 5, 10)
_RATES = np.logspace(-6, 0, 121)  # Where curves are sampled.
_SCORES_A_BLOCK = 1 << 22


class Recogniser(Protocol):
    @property
    def about(self) -> dict[str, Any]: ...

    def unit_vectors(self, templates: Sequence[Template]) -> np.ndarray: ...

    def class_scores(self, templates: Sequence[Template]) -> np.ndarray: ...


class Scorer:
    """Scores protocols on one store. A template that several of them use is pooled once."""

    def __init__(self, recogniser: Recogniser, store: FeatureStore):
        self._recogniser, self._store = recogniser, store
        self._pooled: dict[tuple[bytes, bool], np.ndarray] = {}

    def score(self, protocol: protocols.Protocol) -> Outcome:
        media = self._store.media
        if isinstance(protocol, Identification):
            return identify(
                protocol, media, self.vectors(protocol.probes), self.vectors(protocol.gallery)
            )
        if isinstance(protocol, Verification):
            return verify(protocol, media, self.vectors(protocol.templates))
        scores = self._recogniser.class_scores(read_templates(self._store, protocol.templates))
        return classify(protocol, media, scores, self._recogniser.about["classes"])

    def vectors(self, templates: Templates) -> np.ndarray:
        keys = [
            (templates[i].tobytes(), bool(templates.is_video[i])) for i in range(len(templates))
        ]
        pairs = zip(keys, read_templates(self._store, templates), strict=True)
        if new := {key: template for key, template in pairs if key not in self._pooled}:
            self._pooled |= zip(new, self._recogniser.unit_vectors(list(new.values())), strict=True)
        return np.stack([self._pooled[key] for key in keys])


def identify(
    protocol: Identification, media: Media, probes: np.ndarray, gallery: np.ndarray
) -> Outcome:
    """Ranks, open-set rates, and verification over all probe-gallery pairs, from unit vectors."""
    probe_rows, gallery_rows = protocol.probes.first_media, protocol.gallery.first_media
    enrolled, empty = media.subject_ids[gallery_rows], ~gallery.any(axis=1)
    # Equal vectors must tie exactly, but a matrix product may round its columns differently.
    distinct, columns = np.unique(gallery, axis=0, return_inverse=True)
    views = [np.ones(len(gallery), bool), *(protocol.parts == p for p in np.unique(protocol.parts))]
    kept = max(_SCORES_A_BLOCK, int(max(FARS.values()) * len(probes) * len(gallery)) + 1)
    searches, impostors, impostor_count = [], [], 0
    step = max(_SCORES_A_BLOCK // len(gallery), 1)
    for start in range(0, len(probes), step):
        rows, block = probe_rows[start : start + step], probes[start : start + step]
        scores = (block @ distinct.T)[:, columns]
        apart = media.source_ids[rows, None] != media.source_ids[gallery_rows]
        scores[~apart | empty | ~block.any(axis=1, keepdims=True)] = -np.inf
        sought = media.subject_ids[rows]
        searches.append([metrics.search(scores[:, view], sought, enrolled[view]) for view in views])
        impostors.append(scores[apart & (sought[:, None] != enrolled)])
        impostor_count += len(impostors[-1])
        if sum(map(len, impostors)) > 2 * kept:
            impostors = [metrics.keep_highest(np.concatenate(impostors), kept)]
    whole, *parts = (
        metrics.Search(*map(np.concatenate, zip(*blocks, strict=True)))
        for blocks in zip(*searches, strict=True)
    )

    shares = {f"rank{k}": np.array([whole.ranks <= k, whole.mated], float) for k in _RANKS}
    highest = metrics.keep_highest(np.concatenate(impostors), kept)
    rates, curves = _accept_rates(whole.mate_scores, whole.mated, highest, impostor_count)
    limits = np.arange(1, min(len(gallery), 50) + 1)
    curves["cmc"] = np.array([limits, metrics.share_within(whole.ranks[whole.mated], limits)])
    open_set = None
    if parts := [part for part in parts if part.mated.any() and not part.mated.all()]:
        hits = [np.where(part.mated, part.hit_scores, np.nan) for part in parts]
        alarms = [np.where(part.mated, np.nan, part.best_other) for part in parts]
        open_set = np.array([hits, alarms])
        fpirs = _RATES[_RATES >= min(1 / max(np.sum(~part.mated) for part in parts), 0.01)]
        tpirs = [
            metrics.tar_at_far(p.hit_scores[p.mated], p.best_other[~p.mated], fpirs) for p in parts
        ]
        curves["open_set"] = np.array([fpirs, np.mean(tpirs, axis=0)])
    return _outcome(media, probe_rows, shares | rates, open_set=open_set, curves=curves)


def verify(protocol: Verification, media: Media, vectors: np.ndarray) -> Outcome:
    """Accuracy over folds, and TAR at FAR. A pair is listed under its first template."""
    first, second = protocol.pairs.T
    step = max(_SCORES_A_BLOCK // vectors.shape[1], 1)
    scores = np.concatenate(
        [
            np.vecdot(vectors[first[start : start + step]], vectors[second[start : start + step]])
            for start in range(0, len(first), step)
        ]
    )
    scores[~vectors.any(axis=1)[protocol.pairs].all(axis=1)] = -np.inf
    correct = metrics.held_out_decisions(scores, protocol.same, protocol.folds)
    _, folds, sizes = np.unique(protocol.folds, return_inverse=True, return_counts=True)
    spread = np.std(np.bincount(folds, correct) / sizes, ddof=1)
    extras = {"accuracy_fold_std": spread, "accuracy_fold_sem": spread / np.sqrt(len(sizes))}
    impostors = scores[~protocol.same]
    rates, curves = _accept_rates(scores, protocol.same, impostors, len(impostors))
    shares = {"accuracy": np.array([correct, 1 / sizes[folds]])} | rates
    return _outcome(
        media, protocol.templates.first_media[first], shares, curves=curves, extras=extras
    )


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
        for name, threshold in zip(FARS, thresholds, strict=False)
    }
    return rates, {
        "roc": np.array([fars, metrics.share_above(scores[genuine], thresholds[len(FARS) :])])
    }


def _outcome(media: Media, rows: np.ndarray, shares: dict[str, np.ndarray], **rest: Any) -> Outcome:
    columns = {name: values[rows] for name, values in media.columns.items()}
    return Outcome(media.subjects[rows], shares, columns=columns, **rest)
