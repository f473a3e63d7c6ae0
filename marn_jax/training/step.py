"""An aggregator's steps, compiled once for each method and batch shape."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.calling import apply_module, has_fit, init_module, pool, score, widened
from marn_jax.aggregators.contract import AggregatorModule, Pooled
from marn_jax.devices import replicated
from marn_jax.features.sampler import Draw
from marn_jax.training.feeding import Feed, Frames, batches_of
from marn_jax.training.loop import Stepped
from marn_jax.training.losses.contract import LossBatch, LossModule, call_loss
from marn_jax.training.optimizers import OptimizerSpec, Rates, make_optimizer
from marn_jax.training.state import TrainState, Variables, apply_in_training, step_key


@dataclass(frozen=True)
class Objective:
    """All that shapes the compiled step."""

    module: AggregatorModule
    loss: LossModule
    optimizer: OptimizerSpec
    classes: int


@partial(jax.jit, static_argnums=0)
def initial_state(
    objective: Objective, feed: Feed, store: Frames | None, rates: Rates
) -> TrainState:
    """From a real batch, on which the method's `fit` and the loss's constants rest."""
    module, feed = objective.module, _row(feed, 0)
    batches, key = batches_of(feed, store), jax.random.key(feed.draws.seed)
    variables = init_module(module, key, batches[0])[1]
    if has_fit(module):
        fitted = module.apply(variables, widened(batches[0]), method="fit")
        variables["constants"] = variables.get("constants", {}) | jax.tree.map(jnp.asarray, fitted)
    pooled = [apply_module(module, variables, batch) for batch in batches]
    given = _loss_batch(objective, variables, pooled, feed.draws, jnp.int32(1))
    of_loss = objective.loss.init(step_key(feed.draws.seed, 0), given, method=call_loss)
    state = TrainState.create(variables, dict(of_loss), make_optimizer(objective.optimizer, rates))
    return jax.lax.with_sharding_constraint(state, replicated())


@partial(jax.jit, static_argnums=0)
def take_steps(
    objective: Objective,
    states: list[TrainState],
    feeds: list[Feed],
    store: Frames | None,
    rates: Rates,
) -> list[Stepped]:
    """Each seed's steps, in one dispatch."""

    def of_one_seed(state: TrainState, feed: Feed) -> Stepped:
        state, metrics = jax.lax.scan(partial(_step, objective, store, rates), state, feed)
        return state, _row(metrics, -1)

    if len(states) == 1:
        stepped = [of_one_seed(states[0], feeds[0])]
    else:
        stacked = jax.vmap(of_one_seed)(_stack(states), _stack(feeds))
        stepped = [_row(stacked, seed) for seed in range(len(states))]
    return jax.lax.with_sharding_constraint(stepped, replicated())


def _step(
    objective: Objective, store: Frames | None, rates: Rates, state: TrainState, feed: Feed
) -> Stepped:
    loss_key, *keys = jax.random.split(step_key(feed.draws.seed, state.step + 1), 3)

    def loss(model: Variables, of_loss: Variables) -> Any:
        pooled, updated = [], {}  # type: list[Pooled], Variables
        for batch, key in zip(batches_of(feed, store), keys, strict=False):
            batch = replace(batch, training=True, leads=not pooled)
            result, updated = apply_in_training(
                objective.module, model | updated, key, batch, method=pool
            )
            pooled.append(result)
        given = _loss_batch(objective, model, pooled, feed.draws, state.step + 1)
        (value, metrics), own = apply_in_training(
            objective.loss, of_loss, loss_key, given, method=call_loss
        )
        value += sum(result.penalty for result in pooled)
        return value, ({"model": updated, "loss": own}, metrics)

    return state.descend(loss, make_optimizer(objective.optimizer, rates))


def _loss_batch(
    objective: Objective, variables: Variables, pooled: list[Pooled], draw: Draw, step: Array
) -> LossBatch:
    """Each subject's clips and stills, side by side."""
    by_subject = [
        result.vectors[: picks.sources.size].reshape(*picks.sources.shape, -1)
        for result, picks in zip(pooled, draw.picks, strict=True)
    ]
    vectors = jnp.concatenate(by_subject, axis=1)
    subjects, each, size = vectors.shape
    is_video = [picks.is_video for picks in draw.picks for _ in range(picks.sources.shape[1])]
    return LossBatch(
        vectors=vectors.reshape(-1, size),
        labels=draw.classes.repeat(each),
        sources=jnp.concatenate([picks.sources for picks in draw.picks], axis=1).ravel(),
        is_video=jnp.array(is_video * subjects),
        references=None if draw.references is None else draw.references.repeat(each, axis=0),
        step=step,
        classes=objective.classes,
        per_subject=each,
        score=partial(objective.module.apply, variables, method=score),  # type: ignore[arg-type]
    )


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _row(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
