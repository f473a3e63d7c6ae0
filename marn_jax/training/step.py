"""Steps of training, compiled once for each method and batch shape."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from marn_jax.aggregators.classifier import class_logits
from marn_jax.aggregators.contract import AggregatorModule, apply_module
from marn_jax.devices import replicated
from marn_jax.errors import InputError
from marn_jax.settings import TrainSettings
from marn_jax.training import losses
from marn_jax.training.feeding import Feed, batches_of
from marn_jax.training.loop import Learner, Stepped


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

    def __call__(self, variables: dict[str, Any], step: Feed, store: Array | None) -> losses.Logged:
        pooled = [apply_module(self.module, variables, batch) for batch in batches_of(step, store)]
        kinds = step.draws.picks
        by_subject = [
            result.vectors[: picks.sources.size].reshape(*picks.sources.shape, -1)
            for result, picks in zip(pooled, kinds, strict=True)
        ]
        vectors = jnp.concatenate(by_subject, axis=1)
        sources = jnp.concatenate([picks.sources for picks in kinds], axis=1)
        if self.loss == "triplet":
            loss, logged = losses.triplet_loss(vectors, sources, self.margin)
        elif self.loss == "contrastive":
            is_video = jnp.array([p.is_video for p in kinds for _ in range(p.sources.shape[1])])
            loss, logged = losses.contrastive_loss(vectors, sources, is_video, self.scale)
        else:
            logits = class_logits(variables["classifier"], vectors)
            loss, logged = losses.classification_loss(logits, sources, step.draws.classes)
        loss += sum(result.penalty for result in pooled)
        return loss, logged | {"loss": loss}


@partial(jax.jit, static_argnums=0)
def take_steps(
    objective: Objective,
    learners: list[Learner],
    feeds: list[Feed],
    store: Array | None,
    rates: Array,
) -> list[Stepped]:
    """Each seed's steps, in one dispatch. `rates[step]`: the usual one, and the projection's."""

    def of_one_seed(learner: Learner, feed: Feed) -> Stepped:
        learner, logged = jax.lax.scan(partial(_step, objective, store), learner, (feed, rates))
        return learner, _row(logged, -1)

    if len(learners) == 1:
        stepped = [of_one_seed(learners[0], feeds[0])]
    else:
        stacked = jax.vmap(of_one_seed)(_stack(learners), _stack(feeds))
        stepped = [_row(stacked, seed) for seed in range(len(learners))]
    return jax.lax.with_sharding_constraint(stepped, replicated())


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _row(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _step(
    objective: Objective, store: Array | None, learner: Learner, given: tuple[Feed, Array]
) -> Stepped:
    feed, rates = given
    gradients, logged = jax.grad(objective, has_aux=True)(learner["variables"], feed, store)
    directions, optimizer = direction_of(objective.optimizer).update(
        gradients, learner["optimizer"]
    )

    def move(path: tuple[Any, ...], value: Array, direction: Array) -> Array:
        keys = [entry.key for entry in path]
        if keys[0] == "constants" or keys == ["classifier", "scale"]:
            return value
        return value - rates[int("projection" in keys)] * direction

    variables = jax.tree.map_with_path(move, learner["variables"], directions)
    return {"variables": variables, "optimizer": optimizer}, logged
