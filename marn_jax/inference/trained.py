"""An aggregator with its weights: running it on templates of any length."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.calling import has_own_score, trace_module
from marn_jax.aggregators.contract import AggregatorModule, Pooled
from marn_jax.errors import InputError, require_choice
from marn_jax.features.extras import ExtraTypes, check_extra, require_extras, require_types
from marn_jax.features.media import KINDS
from marn_jax.features.npz import OWN_EMBEDDER, check_frames
from marn_jax.features.profile import Profile, has_its_axes, has_its_scale, sample_rows
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import Template, unit_rows
from marn_jax.inference.batching import pool_templates, score_in_tiles
from marn_jax.inference.classifier import class_logits, count_votes
from marn_jax.seen import Seen


@dataclass(frozen=True, eq=False)
class Aggregator:
    name: str
    module: AggregatorModule
    variables: dict[str, Any]  # Linen's collections, and "classifier" where there is one.
    dimension: int
    about: dict[str, Any] = field(default_factory=dict)  # Its embedder, data, step and classes.
    options: dict[str, Any] = field(default_factory=dict)  # Its `model` fields.
    seen: Seen | None = None  # Unknown for the weights of release 0.1.0.
    profile: Profile = field(default_factory=dict)  # Of the features that it was trained on.
    extras: ExtraTypes = field(default_factory=dict)  # Those that it needs.

    def aggregate(
        self,
        templates: Sequence[np.ndarray],
        kind: str = "video",
        extras: Mapping[str, Sequence[np.ndarray]] | None = None,
    ) -> np.ndarray:
        """A row for each `[n, D]` array of raw embeddings, or for each of `[N, T, D]`.

        It has unit length, unless the method has its own score. Rows of zeros are padding, and a
        template with no other rows gives a zero row. Each extra has an array for each template.
        """
        own = self._needed(extras)
        for name, values in own.items():
            if len(values) != len(templates):
                raise InputError(
                    f"extras[{name!r}] must have an array for each of the {len(templates)} "
                    f"templates, not {len(values)}"
                )
        checked = [
            self._template(frames, kind, f"template {i}", {name: own[name][i] for name in own})
            for i, frames in enumerate(templates)
        ]
        return self.vectors(checked)

    def attention(
        self, frames: np.ndarray, kind: str = "video", extras: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """The weight of each of `[n, D]` frames, `[n]`, summing to 1."""
        if not self.has_attention:
            raise InputError(f"{self.name} does not weigh frames; choose a method with attention")
        return self.pool(frames, kind, extras)[1]

    def pool(
        self, frames: np.ndarray, kind: str = "video", extras: Mapping[str, Any] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One template's vector and attention, from a single pass; NaN if it has no attention."""
        template = self._template(frames, kind, "frames", self._needed(extras))
        [(_, pooled)] = self._pool([template])
        vectors, attention = jax.device_get(pooled[:2])
        weights = np.zeros(len(frames), np.float32)
        real = np.any(frames, axis=1)
        weights[real] = np.nan if attention is None else attention[0, : len(template)]
        return self._finished(vectors[:1])[0], weights

    def vectors(self, templates: Sequence[Template]) -> np.ndarray:
        return self._finished(self._raw_vectors(templates))

    def score(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The method's score of each pair of `aggregate`'s rows: `[n, E]`, `[m, E]` to `[n, m]`.

        That is their cosine unless it has its own. Leading axes hold separate tables.
        """
        first, second = np.asarray(first), np.asarray(second)
        size = self._traced.vectors.shape[1]
        if first.shape[:-2] != second.shape[:-2] or any(
            side.ndim < 2 or side.shape[-1] != size for side in (first, second)
        ):
            raise InputError(
                f"score takes rows from aggregate, of shapes [n, {size}] and [m, {size}], "
                f"not {list(first.shape)} and {list(second.shape)}"
            )
        if not self.has_own_score:
            return first @ second.mT
        count = int(np.prod(first.shape[:-2]))
        tables = (side.reshape(count, *side.shape[-2:]) for side in (first, second))
        scores = score_in_tiles(self.module, self.variables, *tables)
        scores = scores.reshape(*first.shape[:-1], second.shape[-2])
        present = (
            first.any(axis=-1, keepdims=True) & np.asarray(second.any(axis=-1, keepdims=True)).mT
        )
        if not np.isfinite(scores[present]).all():
            raise InputError(f"the score of {self.name} gave NaN or infinity; check its code")
        return np.where(present, scores, -np.inf)

    def require_embedder(self, embedder: dict[str, Any], dimension: int) -> None:
        """Refuses another network's features, on which trained weights give silent nonsense."""
        own = self.about["embedder"]
        unknown = OWN_EMBEDDER in (own, embedder)
        differs = any(own.get(key) != embedder.get(key) for key in ("sha256", "preprocessing"))
        differs |= "external" in own and own["external"] != embedder.get("external")
        if dimension != self.dimension or (self.variables and differs and not unknown):
            raise InputError(
                f"this {self.name} is for {self.dimension} values from the embedder "
                f"{own['name']!r}, and "
                f"these are {dimension} from another, {embedder['name']!r}; "
                "train an aggregator on them"
            )

    def require_suitable(self, store: FeatureStore) -> None:
        """Of a user's own embeddings nothing says what made them, so their looks must."""
        self.require_embedder(store.provenance["embedder"], store.dimension)
        name = store.provenance["dataset"]["name"]
        require_extras(self.name, self.extras, store.extras, name, "add it as frame_{name}")
        require_types(self.name, self.extras, store.extras, name)
        if not self.profile or OWN_EMBEDDER not in (
            store.provenance["embedder"],
            self.about["embedder"],
        ):
            return
        rows, embedder = sample_rows(store, np.arange(len(store.media))), self.about["embedder"]
        frames = store.features[rows].astype(np.float32)
        lengths, (low, usual, high) = np.linalg.norm(frames, axis=1), self.profile["lengths"]
        if not has_its_scale(self.profile, frames):
            clips = [frames[:8], frames[:8] * usual / np.median(lengths)]
            extras = {each: [store.extras[each][rows[:8]]] * 2 for each in self.extras}
            given, rescaled = unit_rows(self.aggregate(clips, extras=extras))
            if given @ rescaled < 0.9999:  # It heeds lengths.
                raise InputError(
                    f"this {self.name} was trained on embeddings of length {low:.3g} to "
                    f"{high:.3g}, and those in {name} have {lengths.min():.3g} to "
                    f"{lengths.max():.3g}; save them as the network gives them, not normalised, "
                    "or train an aggregator on them"
                )
        if embedder != OWN_EMBEDDER and not has_its_axes(self.profile, frames):
            raise InputError(
                f"this {self.name} is for embeddings from {embedder['name']!r}, and those in "
                f"{name} look like another network's; drop pretrained to train on them"
            )

    def class_scores(self, templates: Sequence[Template]) -> np.ndarray:
        """`[templates, classes]`, for the subjects in `about["classes"]`."""
        classifier = jax.device_get(self.variables["classifier"])
        if not self.module.votes:
            return class_logits(classifier, self._raw_vectors(templates))
        frames = (np.concatenate(template.parts, dtype=np.float32) for template in templates)
        return np.stack([count_votes(class_logits(classifier, each)) for each in frames])

    @property
    def votes(self) -> bool:
        return self.module.votes

    @property
    def has_attention(self) -> bool:
        return self._traced.attention is not None

    @property
    def has_own_score(self) -> bool:
        return has_own_score(self.module)

    @property
    def parameter_count(self) -> int:
        """Of all that was learned or fitted, a classifier included."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables))

    @property
    def _traced(self) -> Pooled:
        return trace_module(self.module, self.dimension, self.extras)[0]

    def _needed(self, extras: Mapping[str, Any] | None) -> dict[str, Any]:
        extras = extras or {}
        require_extras(self.name, self.extras, extras, "the call", "pass extras={{{name!r}: ...}}")
        return {name: extras[name] for name in self.extras}

    def _template(
        self, frames: np.ndarray, kind: str, name: str, extras: dict[str, Any]
    ) -> Template:
        require_choice("kind", kind, KINDS)
        frames = check_frames(np.asarray(frames), name, self.dimension)
        real = np.asarray(frames.any(axis=1))
        own = {
            each: check_extra(np.asarray(values), f"{each} of {name}", real)
            for each, values in extras.items()
        }
        require_types(self.name, self.extras, own, name)
        rows = slice(None) if real.all() else real
        return Template([frames[rows]], kind == "video", {each: [own[each][rows]] for each in own})

    def _finished(self, vectors: np.ndarray) -> np.ndarray:
        if not np.isfinite(vectors).all():
            raise InputError(f"{self.name} gave a template NaN or infinity; check its code")
        return vectors if self.has_own_score else unit_rows(vectors)

    def _raw_vectors(self, templates: Sequence[Template]) -> np.ndarray:
        if not templates:
            return np.zeros((0, self._traced.vectors.shape[1]), np.float32)
        results = [(rows, pooled.vectors) for rows, pooled in self._pool(templates)]
        order = np.argsort(np.concatenate([rows for rows, _ in results]))
        return np.concatenate([np.asarray(block)[: len(rows)] for rows, block in results])[order]

    def _pool(self, templates: Sequence[Template]) -> Iterator[tuple[list[int], Pooled]]:
        return pool_templates(self.module, self.variables, templates, self.dimension, self.extras)
