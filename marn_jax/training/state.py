"""All that a step changes, for an aggregator or an embedder."""

from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jax import Array

Variables = dict[str, Any]  # Linen's collections.
Metrics = dict[str, Array]
# From the model's and the loss's variables: the loss, their updated collections, and metrics.
LossFunction = Callable[[Variables, Variables], tuple[Array, tuple[dict[str, Variables], Metrics]]]


class TrainState(flax.struct.PyTreeNode):
    step: Array  # Steps taken.
    params: dict[str, Any]  # Of the "model" and of the "loss".
    collections: dict[str, Variables]  # Their others, such as "batch_stats" and "constants".
    opt_state: optax.OptState

    @classmethod
    def create(
        cls, model: Variables, loss: Variables, optimizer: optax.GradientTransformation
    ) -> TrainState:
        collections = {"model": dict(model), "loss": dict(loss)}
        params = {part: variables.pop("params", {}) for part, variables in collections.items()}
        return cls(jnp.int32(0), params, collections, optimizer.init(params))

    def variables(self, part: str) -> Variables:
        return self.collections[part] | ({"params": self.params[part]} if self.params[part] else {})

    def descend(
        self, loss: LossFunction, optimizer: optax.GradientTransformation
    ) -> tuple[TrainState, Metrics]:
        """One step. Only "params" are differentiated, or seen by the optimiser."""

        def of_params(params: dict[str, Any]) -> Any:
            state = self.replace(params=params)
            return loss(state.variables("model"), state.variables("loss"))

        (value, (updated, metrics)), gradients = jax.value_and_grad(of_params, has_aux=True)(
            self.params
        )
        updates, opt_state = optimizer.update(gradients, self.opt_state, self.params)
        collections = {part: own | updated[part] for part, own in self.collections.items()}
        params = optax.apply_updates(self.params, updates)
        return TrainState(self.step + 1, params, collections, opt_state), metrics | {"loss": value}


def apply_in_training(
    module: Any, variables: Variables, key: Array, *arguments: Any, method: Any = None
) -> tuple[Any, Variables]:
    """The output, and the collections that it may have changed."""
    mutable = [name for name in variables if name not in ("params", "constants")]
    # Flax takes any stream that it is not given from "params".
    rngs = {"dropout": key, "params": jax.random.fold_in(key, 1)}
    return module.apply(variables, *arguments, rngs=rngs, mutable=mutable, method=method)


def step_key(seed: Any, step: Any) -> Array:
    """It follows from these alone, so a resumed run drops the same units. The sampler's differs."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), step), 1)
