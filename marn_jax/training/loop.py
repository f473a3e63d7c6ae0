"""The one training loop, for every method and loss."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from marn_jax.aggregators.classifier import new_classifier
from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.trained import Aggregator, apply_module, has_parameters
from marn_jax.devices import replicated
from marn_jax.errors import InputError
from marn_jax.features.sampler import Sampler
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import TemplateBatch
from marn_jax.settings import TrainSettings
from marn_jax.training.step import Objective, place, rates_at, resolve_recipe, train_step
from marn_jax.training.validation import validator

_LOG_EVERY = 10


class Training:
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
        self.settings = settings = resolve_recipe(settings, module, closed_set)
        self._seed, self._closed_set = seed, closed_set
        self._untrained = Aggregator(name, module, {}, store.dimension, dict(store.provenance))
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
        )
        if settings.loss != "classification":
            self._require_pairs()
        self._validate = validator(store, closed_set)
        self._objective = Objective(
            module, settings.loss, settings.optimizer, settings.margin, settings.scale
        )

    def run(self, folder: Path) -> Aggregator:
        """Trains, or carries on from the checkpoint in `folder`. Returns the best on validation."""
        if not self._learns:
            return self._untrained
        # Orbax takes two seconds to import, which the averages should not pay.
        from marn_jax.training.checkpoints import open_checkpoints
        from marn_jax.training.logs import open_log

        settings = self.settings
        with open_checkpoints(folder / "checkpoints") as checkpoints:
            done, state = checkpoints.restore(self._fresh_state())
            bar = tqdm(
                desc=f"train {self._untrained.name}",
                total=settings.steps,
                initial=done,
                disable=None,
            )
            with open_log(folder, done) as log, bar:
                if done == 0:
                    log(0, self._consider(state, 0))
                for step in range(done + 1, settings.steps + 1):
                    state["variables"], state["optimizer"], logged = train_step(
                        self._objective,
                        state["variables"],
                        state["optimizer"],
                        place(self._sampler.draw(step)),
                        rates_at(step - 1, settings),
                    )
                    logs, validates, saves = (
                        step % every == 0 or step == settings.steps
                        for every in (
                            _LOG_EVERY,
                            settings.validate_every,
                            settings.checkpoint_every,
                        )
                    )
                    if logs or validates or saves:
                        _require_finite((logged, state["variables"]), step)
                        values = {name: float(value) for name, value in logged.items()}
                        values |= self._consider(state, step) if validates else {}
                        log(step, values)
                        bar.set_postfix(
                            loss=values["loss"], best=float(state["best_score"]), refresh=False
                        )
                    if saves:
                        checkpoints.save(step, dict(state))
                    bar.update()
        about = {"step": int(state["best_step"]), "validation": float(state["best_score"])}
        return self._aggregator(state["best_variables"], about)

    def _fresh_state(self) -> dict[str, Any]:
        module, first = self._untrained.module, self._sampler.draw(0).batches[0]
        variables, vectors = _initialise(module, jax.random.key(self._seed), first)
        if self.settings.loss == "classification":
            present = np.asarray(vectors)[first.mask[:, 0]]
            variables["classifier"] = new_classifier(present, len(self._sampler.subjects))
        state = {
            "variables": variables,
            "optimizer": jax.jit(self._objective.direction().init)(variables),
            "best_variables": variables,
            "best_score": np.float32(-1),
            "best_step": np.int32(0),
        }
        return jax.device_put(state, replicated())

    def _consider(self, state: dict[str, Any], step: int) -> dict[str, float]:
        """Validates, and keeps the weights if no earlier ones were better."""
        score = np.float32(self._validate(self._aggregator(state["variables"], {})))
        if score >= state["best_score"]:
            best = {"best_score": score, "best_step": np.int32(step)}
            state |= jax.device_put(best, replicated()) | {"best_variables": state["variables"]}
        return {"validation": float(score)}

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
                f"the {self.settings.loss} loss needs pairs; "
                "set train.subjects and train.templates to at least 2"
            )


@partial(jax.jit, static_argnums=0)
def _initialise(
    module: AggregatorModule, key: jax.Array, batch: TemplateBatch
) -> tuple[dict[str, Any], jax.Array]:
    """Some methods take constants from the data, so they start on a real batch."""
    # Even if it trains on stills alone, a method needs the parameters that pool a video.
    as_video = replace(batch, features=batch.features.astype(np.float32), is_video=True)
    variables = dict(module.init(key, as_video))
    return variables, apply_module(module, variables, batch).vectors


def _require_finite(tree: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(tree))):
        raise InputError(
            f"training stopped being finite by step {step}, and the last good checkpoint is kept; "
            "lower train.learning_rate, in a new workdir"
        )
