"""Training an aggregator on a feature store."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.classifier import new_classifier
from marn_jax.aggregators.contract import AggregatorModule, apply_module
from marn_jax.aggregators.registry import build_module, options_of
from marn_jax.aggregators.trained import Aggregator, has_parameters
from marn_jax.devices import on_accelerator, replicate, replicated
from marn_jax.errors import InputError
from marn_jax.features.profile import profile_of
from marn_jax.features.sampler import Sampler, training_people
from marn_jax.features.store import FeatureStore
from marn_jax.settings import TrainSettings
from marn_jax.training.fallback import average_to_keep
from marn_jax.training.feeding import Feed, batches_of, feeds, resident
from marn_jax.training.loop import LOG_EVERY, Learner, Stepped, cosine_share, train
from marn_jax.training.step import Objective, direction_of, resolve_recipe, take_steps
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
        options = options_of(name, module)
        self._untrained = Aggregator(name, module, {}, store.dimension, made_by, options)
        self.learns = has_parameters(module, store.dimension) or closed_set
        if not self.learns:
            return
        assert settings.frames is not None and settings.augment is not None
        self._features, self._people = store.features, training_people(store)
        self._store, self._media = store, store.media
        self._sampler = Sampler.of(
            store,
            seed,
            subjects=settings.subjects,
            templates=settings.templates,
            stills=settings.stills,
            frames=settings.frames,
            augmentations=settings.augment,
            references=module.uses_references,
        )
        if settings.loss != "classification":
            self._require_pairs()
        self._require_room()
        self._validate = validator(store, closed_set)
        self._objective = Objective(
            module, settings.loss, settings.optimizer, settings.margin, settings.scale
        )

    def run(self, folder: Path) -> Aggregator:
        if not self.learns:
            return self._untrained
        [best] = train([self], self._settings, [folder])
        trained = self._aggregator(best.variables, {"step": best.step, "validation": best.score})
        may_fall_back = self._settings.fallback and not self._closed_set
        if may_fall_back and (average := average_to_keep(trained, self._store)):
            about = self._untrained.about | {"fallback": average}
            return replace(self._untrained, module=build_module(average, {}), about=about)
        return replace(trained, profile=profile_of(self._store, np.concatenate(self._people)))

    def start(self) -> Learner:
        module = self._untrained.module
        sampler = replace(self._sampler, shares=0 * self._sampler.shares)
        if module.uses_references:
            # A fit wants many people, and makes do with fewer frames of each if they are wide.
            sampler = replace(sampler, subjects=_SUBJECTS_TO_FIT_ON)
            sampler = sampler.within(_VALUES_TO_FIT_ON // self._store.dimension)
        [first] = feeds(sampler, self._features, [range(1)])
        variables, spread = _initialise(module, self._seed, first, resident(self._features))
        if self._settings.loss == "classification":
            variables["classifier"] = new_classifier(np.asarray(spread), len(self._people))
        variables = replicate(variables)
        start_optimizer = jax.jit(
            direction_of(self._settings.optimizer).init, out_shardings=replicated()
        )
        return {"variables": variables, "optimizer": start_optimizer(variables)}

    def batches(self, strides: Iterable[range]) -> Iterator[Feed]:
        return feeds(self._sampler, self._features, strides)

    def advance(self, learners: list[Learner], batches: list[Feed], steps: range) -> list[Stepped]:
        settings = self._settings
        assert settings.learning_rate is not None and settings.projection_rate is not None
        shares = np.ones(len(steps))
        if settings.schedule == "cosine":
            shares = cosine_share(np.array(steps), settings.steps)
        rates = np.outer(shares * settings.learning_rate, [1, settings.projection_rate])
        store = resident(self._features)
        return take_steps(self._objective, learners, batches, store, replicate(np.float32(rates)))

    def validate(self, learner: Learner) -> dict[str, float]:
        return {"validation": self._validate(self._aggregator(learner["variables"], {}))}

    def _aggregator(self, variables: dict[str, Any], about: dict[str, Any]) -> Aggregator:
        if self._closed_set:
            names = self._media.subjects[[own[0] for own in self._people]]
            about = about | {"classes": names.tolist()}
        else:
            variables = {name: tree for name, tree in variables.items() if name != "classifier"}
        return replace(self._untrained, variables=variables, about=self._untrained.about | about)

    def _require_room(self) -> None:
        sampler, loss = self._sampler, self._settings.loss
        each = sum(pool.templates for pool in sampler.pools)
        pairs = 0 if loss == "classification" else (sampler.batch_subjects * each) ** 2
        needs = max(
            sampler.batch_frames * self._store.dimension, pairs * (each if loss == "triplet" else 1)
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


@partial(jax.jit, static_argnums=0)
def _initialise(
    module: AggregatorModule, seed: int, feed: Feed, store: jax.Array | None
) -> tuple[dict[str, Any], jax.Array]:
    """Variables from a real batch, as some hold its statistics; and the outputs' mean squares."""
    batch = batches_of(jax.tree.map(lambda steps: steps[0], feed), store)[0]
    # Even if it trains on stills alone, a method needs the parameters that pool a video.
    as_video = replace(batch, features=batch.features.astype(np.float32), is_video=True)
    variables = dict(module.init(jax.random.key(seed), as_video))
    present = batch.mask[:, :1]
    squares = (apply_module(module, variables, batch).vectors ** 2).mean(axis=0, where=present)
    return jax.lax.with_sharding_constraint((variables, squares), replicated())
