"""Training an aggregator on a feature store."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.calling import has_fit, is_trainable
from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.padding import require_masking
from marn_jax.aggregators.registry import BUILT_IN, build_module
from marn_jax.devices import on_accelerator, replicate
from marn_jax.errors import InputError
from marn_jax.features.extras import ExtraType
from marn_jax.features.profile import profile_of
from marn_jax.features.sampler import Sampler, training_people
from marn_jax.features.store import FeatureStore
from marn_jax.inference.trained import Aggregator
from marn_jax.options import options_of
from marn_jax.settings import TrainSettings
from marn_jax.training.fallback import average_to_keep
from marn_jax.training.feeding import Feed, Frames, feeds, resident
from marn_jax.training.loop import LOG_EVERY, Stepped, train
from marn_jax.training.losses.pairs import Triplet
from marn_jax.training.optimizers import require_groups
from marn_jax.training.recipes import loss_of, optimizer_of, resolve_recipe
from marn_jax.training.state import TrainState, Variables
from marn_jax.training.step import Objective, initial_state, take_steps
from marn_jax.training.validation import validator

_SUBJECTS_TO_FIT_ON, _VALUES_TO_FIT_ON = 1024, 2**24
_MOST_VALUES = 2**28  # On a device, in a batch or in the table that a loss makes of its pairs.


class AggregatorTraining:
    """One method on one store. Constructing it checks everything, and writes nothing."""

    def __init__(
        self,
        name: str,
        module: AggregatorModule,
        store: FeatureStore,
        settings: TrainSettings,
        seed: int = 0,
        closed_set: bool = False,
    ):
        self.name, self._seed, self._closed_set = name, seed, closed_set
        self._settings = settings = resolve_recipe(settings, module, closed_set)
        made_by = {
            "embedder": store.provenance["embedder"],
            "dataset": store.provenance["dataset"]["name"],
        }
        self.longest_stride = LOG_EVERY if on_accelerator() else 1
        self._frames = Frames(store.features, {name: store.extras[name] for name in module.extras})
        extras = {name: ExtraType.of(values) for name, values in self._frames.extras.items()}
        self._untrained = Aggregator(
            name, module, {}, store.dimension, made_by, options_of(module), extras=extras
        )
        self.learns = is_trainable(module, store.dimension, extras) or closed_set
        if name not in BUILT_IN:
            require_masking(module, store, extras)
        if not self.learns:
            return
        assert settings.frames is not None and settings.augment is not None
        self._people, loss = training_people(store), loss_of(settings)
        self._values_per_frame = store.dimension + sum(prod(t.shape) for t in extras.values())
        self._store, self._media = store, store.media
        self._sampler = Sampler.of(
            store,
            seed,
            subjects=settings.subjects,
            templates=settings.templates,
            stills=settings.stills,
            frames=settings.frames,
            augmentations=settings.augment,
            references=module.uses_references or loss.uses_references,
        )
        optimizer, rates = optimizer_of(settings)
        self._objective = Objective(module, loss, optimizer, len(self._people))
        self._rates = replicate(rates)
        if loss.needs_pairs:
            self._require_pairs()
        self._require_room()
        self._validate = validator(store, closed_set)
        # A mistake in a loss or a group's name shows now, before the workdir is claimed.
        require_groups(settings.group_rates, initial_state.eval_shape(*self._first_batch()).params)

    def run(self, folder: Path) -> Aggregator:
        if not self.learns:
            return self._untrained
        [best] = train([self], self._settings, [folder])
        trained = self._aggregator(best.variables, {"step": best.step, "validation": best.score})
        may_fall_back = self._settings.fallback and not self._closed_set
        if may_fall_back and (average := average_to_keep(trained, self._store)):
            about = self._untrained.about | {"fallback": average}
            module = build_module(average, {})
            return replace(self._untrained, module=module, about=about, extras={})
        return replace(trained, profile=profile_of(self._store, np.concatenate(self._people)))

    def start(self) -> TrainState:
        return initial_state(*self._first_batch())

    def weights(self, state: TrainState) -> Variables:
        if not self._closed_set:
            return state.variables("model")
        classifier = state.params["loss"] | state.collections["loss"]["constants"]
        return state.variables("model") | {"classifier": classifier}

    def batches(self, strides: Iterable[range]) -> Iterator[Feed]:
        return feeds(self._sampler, self._frames, strides)

    def advance(self, states: list[TrainState], batches: list[Feed], steps: range) -> list[Stepped]:
        return take_steps(self._objective, states, batches, resident(self._frames), self._rates)

    def validate(self, weights: Variables) -> dict[str, float]:
        return {"validation": self._validate(self._aggregator(weights, {}))}

    def _first_batch(self) -> tuple[Any, ...]:
        sampler = replace(self._sampler, probabilities=0 * self._sampler.probabilities)
        if has_fit(self._objective.module):
            # A fit wants many people, and makes do with fewer frames of each if they are wide.
            sampler = replace(sampler, subjects=_SUBJECTS_TO_FIT_ON)
            sampler = sampler.within(_VALUES_TO_FIT_ON // self._values_per_frame)
        [first] = feeds(sampler, self._frames, [range(1)])
        return self._objective, first, resident(self._frames), self._rates

    def _aggregator(self, variables: dict[str, Any], about: dict[str, Any]) -> Aggregator:
        if self._closed_set:
            names = self._media.subjects[[own[0] for own in self._people]]
            about = about | {"classes": names.tolist()}
        return replace(self._untrained, variables=variables, about=self._untrained.about | about)

    def _require_room(self) -> None:
        sampler, loss = self._sampler, self._objective.loss
        each = sum(pool.templates for pool in sampler.pools)
        pairs = (sampler.batch_subjects * each) ** 2 if loss.needs_pairs else 0
        needs = max(
            sampler.batch_frames * self._values_per_frame,
            pairs * (each if isinstance(loss, Triplet) else 1),
        )
        if needs > _MOST_VALUES * jax.device_count():
            raise InputError(
                f"a batch would need an array of {needs:,} values, and the limit is "
                f"{_MOST_VALUES:,} a device; lower train.subjects, train.templates or train.frames"
            )

    def _require_pairs(self) -> None:
        if sum(np.ptp(self._media.source_ids[own]) > 0 for own in self._people) < 2:
            raise InputError(
                "too few training subjects have templates from two sources, so there are no "
                "pairs to learn from; bring more, or set train.loss=classification"
            )
        if self._sampler.subjects < 2 or sum(pool.templates for pool in self._sampler.pools) < 2:
            raise InputError(
                f"the {self._settings.loss} loss needs pairs; "
                "set train.subjects and train.templates to at least 2"
            )
