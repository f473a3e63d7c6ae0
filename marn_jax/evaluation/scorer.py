"""Scores protocols, given anything that turns templates into vectors."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from marn_jax.evaluation import metrics
from marn_jax.evaluation.comparisons import Comparisons, of_classes, of_pairs, of_search
from marn_jax.evaluation.conventions import Convention
from marn_jax.evaluation.outcome import Outcome
from marn_jax.evaluation.scoring import classify, identify, verify, verify_all
from marn_jax.features import protocols
from marn_jax.features.protocols import (
    AllPairs,
    Identification,
    MediaGroups,
    Verification,
)
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import Template, read_templates

_STRICT = Convention()


class Recogniser(Protocol):
    @property
    def about(self) -> dict[str, Any]: ...

    @property
    def votes(self) -> bool: ...

    @property
    def extras(self) -> Collection[str]: ...

    @property
    def has_own_score(self) -> bool: ...

    def vectors(self, templates: Sequence[Template]) -> np.ndarray: ...

    def score(self, first: np.ndarray, second: np.ndarray) -> np.ndarray: ...

    def class_scores(self, templates: Sequence[Template]) -> np.ndarray: ...


class Scorer:
    """Scores protocols on one store. A template that several of them use is pooled once."""

    def __init__(
        self, recogniser: Recogniser, store: FeatureStore, convention: Convention = _STRICT
    ):
        self._recogniser, self._store, self._convention = recogniser, store, convention
        self._pooled: dict[tuple[bytes, bool], np.ndarray] = {}
        self._classified: dict[MediaGroups, np.ndarray] = {}

    def score(self, protocol: protocols.Protocol, twin: Scorer | None = None) -> Outcome:
        """A `twin` has the same media at another quality: the gallery, or pairs' second sides."""
        media, twin, score = self._store.media, twin or self, self._recogniser.score
        if isinstance(protocol, Identification):
            probes, gallery = self.vectors(protocol.probes), twin.vectors(protocol.gallery)
            return identify(protocol, media, probes, gallery, self._convention, score)
        if isinstance(protocol, Verification | AllPairs):
            first = self.vectors(protocol.templates)
            second = None if twin is self else twin.vectors(protocol.templates)
            if isinstance(protocol, AllPairs):
                return verify_all(protocol, media, first, second, score)
            return verify(protocol, media, first, second, score)
        templates, classes = (
            read_templates(self._store, protocol.templates, self._recogniser.extras),
            self._recogniser.about["classes"],
        )
        outcome = classify(protocol, media, self._class_scores(protocol.templates), classes)
        if self._recogniser.votes:  # Each frame by itself too, as in Wildest Faces' Table 4.
            rates = [
                self._frames_right(*each, classes)
                for each in zip(templates, outcome.subjects, strict=True)
            ]
            singles = np.array([rates, outcome.verdicts["frame_accuracy"][1]])
            return replace(outcome, verdicts=outcome.verdicts | {"image_accuracy": singles})
        return outcome

    def comparisons(self, protocol: protocols.Protocol, twin: Scorer | None = None) -> Comparisons:
        """The scores behind `score`'s outcome, by name. Nothing is pooled again."""
        media, twin, score = self._store.media, twin or self, self._recogniser.score
        if isinstance(protocol, Identification):
            probes, gallery = self.vectors(protocol.probes), twin.vectors(protocol.gallery)
            return of_search(protocol, media, probes, gallery, score)
        if isinstance(protocol, Verification | AllPairs):
            second = None if twin is self else twin.vectors(protocol.templates)
            return of_pairs(protocol, media, self.vectors(protocol.templates), second, score)
        scores = self._class_scores(protocol.templates)
        return of_classes(protocol, media, scores, self._recogniser.about["classes"])

    def _class_scores(self, templates: MediaGroups) -> np.ndarray:
        if templates not in self._classified:
            read = read_templates(self._store, templates)
            self._classified[templates] = self._recogniser.class_scores(read)
        return self._classified[templates]

    def _frames_right(self, template: Template, subject: str, classes: list[str]) -> float:
        singles = [Template([frame[None]]) for part in template.parts for frame in part]
        if not singles:
            return 0
        scores = self._recogniser.class_scores(singles)
        return np.mean(metrics.search(scores, [subject] * len(singles), classes).ranks == 1)

    def has_collapsed(self) -> bool:
        """Whether the templates pooled so far are nearly one vector, whoever they show."""
        vectors = np.array([vector for vector in self._pooled.values() if vector.any()], float)
        # A method's own score may read small differences beside a large common part.
        least = 1e-8 if self._recogniser.has_own_score else 1e-3
        return len(vectors) > 2 and bool(
            vectors.var(0).sum() < least * np.mean(vectors**2, 0).sum()
        )

    def vectors(self, templates: MediaGroups) -> np.ndarray:
        keys = [
            (templates[i].tobytes(), bool(templates.is_video[i])) for i in range(len(templates))
        ]
        read = read_templates(self._store, templates, self._recogniser.extras)
        pairs = zip(keys, read, strict=True)
        if new := {key: template for key, template in pairs if key not in self._pooled}:
            self._pooled |= zip(new, self._recogniser.vectors(list(new.values())), strict=True)
        return np.stack([self._pooled[key] for key in keys])
