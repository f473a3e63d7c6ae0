"""One step of training, compiled once for each method and batch shape."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from marn_jax.aggregators.classifier import class_logits
from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.trained import apply_module
from marn_jax.devices import join_rows, replicate, replicated
from marn_jax.errors import InputError
from marn_jax.features.sampler import Draw
from marn_jax.settings import TrainSettings
from marn_jax.training import losses


def resolve_recipe(
    settings: TrainSettings, module: AggregatorModule, closed_set: bool
) -> TrainSettings:
    """Fills the fields that the config left open from the method's recipe."""
    if closed_set:
        if settings.loss not in (None, "classification"):
            raise InputError("data.closed_set needs a classifier; set train.loss=classification")
        settings = replace(settings, loss="classification")
    recipe = asdict(module.recipe)
    return replace(settings, **{k: v for k, v in recipe.items() if getattr(settings, k) is None})


def direction_of(optimizer: str) -> optax.GradientTransformation:
    """An optimiser without its learning rate, and with PyTorch's defaults, as the papers use."""
    return {
        "adam": optax.scale_by_adam(),
        "sgd": optax.trace(decay=0.9),
        "rmsprop": optax.scale_by_rms(decay=0.99, eps_in_sqrt=False),
    }[optimizer]


@dataclass(frozen=True)
class Objective:
    """All that shapes the compiled step. Rates are left out, so that trials share one program."""

    module: AggregatorModule
    loss: str | None
    optimizer: str
    margin: float
    scale: float

    def __call__(self, variables: dict[str, Any], draw: Draw) -> losses.Logged:
        pooled = [apply_module(self.module, variables, batch) for batch in draw.batches]
        by_subject = [
            result.vectors[: sources.size].reshape(*sources.shape, -1)
            for result, sources in zip(pooled, draw.sources, strict=True)
        ]
        vectors, sources = jnp.concatenate(by_subject, 1), jnp.concatenate(draw.sources, 1)
        if self.loss == "triplet":
            loss, logged = losses.triplet_loss(vectors, sources, self.margin)
        elif self.loss == "contrastive":
            kinds = [batch.is_video for batch in draw.batches]
            is_video = np.repeat(kinds, [each.shape[1] for each in draw.sources])
            loss, logged = losses.contrastive_loss(
                vectors, sources, jnp.array(is_video), self.scale
            )
        else:
            logits = class_logits(variables["classifier"], vectors)
            loss, logged = losses.classification_loss(logits, sources, draw.classes)
        loss += sum(result.penalty for result in pooled)
        return loss, logged | {"loss": loss}


def place(draw: Draw) -> Draw:
    """Splits the templates over the devices. Losses still see the whole batch."""
    return Draw(join_rows(draw.batches), *replicate((draw.sources, draw.classes)))


@partial(jax.jit, static_argnums=0)
def train_step(
    objective: Objective, learner: dict[str, Any], draw: Draw, rates: Array
) -> tuple[dict[str, Any], dict[str, Array]]:
    """`rates` holds the learning rate, and the projection's."""
    gradients, logged = jax.grad(objective, has_aux=True)(learner["variables"], draw)
    directions, optimizer = direction_of(objective.optimizer).update(
        gradients, learner["optimizer"]
    )

    def move(path: tuple[Any, ...], value: Array, direction: Array) -> Array:
        keys = [entry.key for entry in path]
        if keys[0] == "constants" or keys == ["classifier", "scale"]:
            return value
        return value - rates[int("projection" in keys)] * direction

    variables = jax.tree.map_with_path(move, learner["variables"], directions)
    learner = {"variables": variables, "optimizer": optimizer}
    return jax.lax.with_sharding_constraint((learner, logged), replicated())
