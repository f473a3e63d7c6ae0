"""Training an aggregator on a feature store."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.classifier import new_classifier
from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.trained import Aggregator, apply_module, has_parameters
from marn_jax.devices import replicate, replicated
from marn_jax.errors import InputError
from marn_jax.features.sampler import Draw, Sampler
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import TemplateBatch
from marn_jax.settings import TrainSettings
from marn_jax.training.loop import cosine_share, train
from marn_jax.training.step import Objective, direction_of, place, resolve_recipe, train_step
from marn_jax.training.validation import validator

_SUBJECTS_TO_FIT_ON = 1024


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
        self._untrained = Aggregator(name, module, {}, store.dimension, made_by)
        self._learns = has_parameters(module, store.dimension) or closed_set
        if not self._learns:
            return
        assert settings.frames is not None and settings.augment is not None
        self._sampler = Sampler(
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
        self._validate = validator(store, closed_set)
        self._objective = Objective(
            module, settings.loss, settings.optimizer, settings.margin, settings.scale
        )

    def run(self, folder: Path) -> Aggregator:
        if not self._learns:
            return self._untrained
        best = train(self, self._settings, folder)
        return self._aggregator(best.variables, {"step": best.step, "validation": best.score})

    def start(self) -> dict[str, Any]:
        subjects = _SUBJECTS_TO_FIT_ON * self._untrained.module.uses_references
        first = place(self._sampler.draw(0, subjects, augmented=False)).batches[0]
        variables, spread = _initialise(self._untrained.module, self._seed, first)
        if self._settings.loss == "classification":
            variables["classifier"] = new_classifier(
                np.asarray(spread), len(self._sampler.subjects)
            )
        variables = replicate(variables)
        start_optimizer = jax.jit(
            direction_of(self._settings.optimizer).init, out_shardings=replicated()
        )
        return {"variables": variables, "optimizer": start_optimizer(variables)}

    def batches(self, first: int) -> Iterator[Draw]:
        return (place(self._sampler.draw(step)) for step in itertools.count(first))

    def step(
        self, learner: dict[str, Any], batch: Draw, step: int
    ) -> tuple[dict[str, Any], dict[str, jax.Array]]:
        settings = self._settings
        assert settings.learning_rate is not None and settings.projection_rate is not None
        share = cosine_share(step, settings.steps) if settings.schedule == "cosine" else 1
        rates = share * settings.learning_rate * np.array([1, settings.projection_rate])
        return train_step(self._objective, learner, batch, rates.astype(np.float32))

    def validate(self, learner: dict[str, Any]) -> dict[str, float]:
        return {"validation": self._validate(self._aggregator(learner["variables"], {}))}

    def _aggregator(self, variables: dict[str, Any], about: dict[str, Any]) -> Aggregator:
        if self._closed_set:
            about = about | {"classes": self._sampler.subjects.tolist()}
        else:
            variables = {name: tree for name, tree in variables.items() if name != "classifier"}
        return replace(self._untrained, variables=variables, about=self._untrained.about | about)

    def _require_pairs(self) -> None:
        if self._sampler.pairable_subjects < 2:
            raise InputError(
                "too few training subjects have templates from two sources, so there are no "
                "pairs to learn from; bring more, or set train.loss=classification"
            )
        shapes = [sources.shape for sources in self._sampler.draw(0).sources]
        if shapes[0][0] < 2 or sum(shape[1] for shape in shapes) < 2:
            raise InputError(
                f"the {self._settings.loss} loss needs pairs; "
                "set train.subjects and train.templates to at least 2"
            )


@partial(jax.jit, static_argnums=0)
def _initialise(
    module: AggregatorModule, seed: int, batch: TemplateBatch
) -> tuple[dict[str, Any], jax.Array]:
    """Variables from a real batch, as some hold its statistics; and the outputs' mean squares."""
    # Even if it trains on stills alone, a method needs the parameters that pool a video.
    as_video = replace(batch, features=batch.features.astype(np.float32), is_video=True)
    variables = dict(module.init(jax.random.key(seed), as_video))
    present = batch.mask[:, :1]
    squares = (apply_module(module, variables, batch).vectors ** 2).mean(axis=0, where=present)
    return jax.lax.with_sharding_constraint((variables, squares), replicated())
