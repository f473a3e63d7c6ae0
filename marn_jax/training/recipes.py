"""From the config's `train` section and a method's recipe to what a step needs."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.errors import InputError
from marn_jax.fields import build
from marn_jax.options import option_types
from marn_jax.settings import TrainSettings
from marn_jax.training.losses.contract import LossModule
from marn_jax.training.losses.registry import LOSSES, build_loss
from marn_jax.training.optimizers import OptimizerSpec, Rates

LOSS_FIELDS = {"triplet": "margin", "contrastive": "scale"}  # Options that are `train` fields.


def resolve_recipe(
    settings: TrainSettings, module: AggregatorModule, closed_set: bool
) -> TrainSettings:
    """Fills the fields that the config left open from the method's recipe."""
    if closed_set:
        if settings.loss not in (None, "classification"):
            raise InputError("data.closed_set needs a classifier; set train.loss=classification")
        settings = replace(settings, loss="classification")
    recipe = build(TrainSettings, asdict(module.recipe), f"{type(module).__name__}.recipe.")
    loss = settings.loss or recipe.loss or ""
    for field in LOSS_FIELDS.values() if loss in LOSSES and loss not in LOSS_FIELDS else ():
        given = getattr(settings, field)
        if given not in (None, getattr(recipe, field)) and field in option_types(LOSSES[loss]):
            raise InputError(
                f"train.{field} does not reach the {loss} loss; set train.loss_options.{field}"
            )
    left_open = [name for name in vars(module.recipe) if getattr(settings, name) is None]
    return replace(
        settings,
        **{name: getattr(recipe, name) for name in left_open},
        group_rates=recipe.group_rates | settings.group_rates,
    )


def for_baseline(settings: TrainSettings) -> TrainSettings:
    """Less what names the model's own layers, or the options of a loss that is only its own."""
    options = settings.loss_options if settings.loss else {}
    return replace(settings, group_rates={}, loss_options=options)


def loss_of(resolved: TrainSettings) -> LossModule:
    assert resolved.loss is not None
    field = LOSS_FIELDS.get(resolved.loss)
    own = {field: getattr(resolved, field)} if field else {}
    return build_loss(resolved.loss, own | resolved.loss_options)


def optimizer_of(resolved: Any) -> tuple[OptimizerSpec, Rates]:
    spec = OptimizerSpec.of(
        resolved.optimizer, resolved.schedule, resolved.steps, resolved.warmup, resolved.clip_norm
    )
    groups = {"projection": resolved.projection_rate} | resolved.group_rates
    multiples = {name: np.float32(multiple) for name, multiple in groups.items()}
    return spec, Rates(
        np.float32(resolved.learning_rate), np.float32(resolved.weight_decay), multiples
    )
