"""Optax optimisers and schedules, with PyTorch's defaults, as the papers use."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import optax

from marn_jax.errors import require_choice

_DIRECTIONS = {
    "adam": optax.scale_by_adam(),
    "adamw": optax.scale_by_adam(),
    "sgd": optax.trace(decay=0.9),
    "rmsprop": optax.scale_by_rms(decay=0.99, eps_in_sqrt=False),
}


class Rates(NamedTuple):
    """These are arguments of the compiled step, so that trials share one program."""

    learning_rate: Any
    weight_decay: Any
    groups: dict[str, Any]  # A multiple of the rate for the parameters under each name.


@dataclass(frozen=True)
class OptimizerSpec:
    name: str
    cosine_steps: int | None = None  # None for a constant rate.
    warmup: float = 0
    clip_norm: float = 0

    @classmethod
    def of(
        cls, name: str, schedule: str, steps: int, warmup: int | None = None, clip_norm: float = 0
    ) -> OptimizerSpec:
        if schedule == "constant":
            return cls(name, None, warmup or 0, clip_norm)
        return cls(name, max(steps, 1), 0.05 * steps if warmup is None else warmup, clip_norm)


def make_optimizer(spec: OptimizerSpec, rates: Rates) -> optax.GradientTransformation:
    """Weight decay spares biases and norms. It joins the gradient, except with "adamw"."""
    decay = optax.add_decayed_weights(rates.weight_decay, _decayed)
    ordered = (
        [_DIRECTIONS[spec.name], decay] if spec.name == "adamw" else [decay, _DIRECTIONS[spec.name]]
    )
    groups = {name: optax.scale(multiple) for name, multiple in rates.groups.items()}
    return optax.chain(
        optax.clip_by_global_norm(spec.clip_norm) if spec.clip_norm else optax.identity(),
        *ordered,
        optax.partition(groups | {"": optax.identity()}, lambda params: _labels(params, groups)),
        optax.scale_by_learning_rate(make_schedule(spec, rates.learning_rate)),
    )


def make_schedule(spec: OptimizerSpec, peak: Any) -> optax.Schedule:
    """The rate after so many steps: a linear warm-up, times half a cosine if there is one."""
    warmup = optax.linear_schedule(0, 1, spec.warmup) if spec.warmup else lambda _: 1
    decay = optax.cosine_decay_schedule(1, spec.cosine_steps) if spec.cosine_steps else lambda _: 1
    return lambda count: peak * warmup(count + 1) * decay(count)


def require_groups(groups: Collection[str], params: dict[str, Any]) -> None:
    """A rate for a name that no parameter has would pass for an ablation."""
    names = {name for path, _ in jax.tree.leaves_with_path(params) for name in _names(path)}
    for group in groups:
        require_choice("name in train.group_rates", group, sorted(names))


def _names(path: tuple[Any, ...]) -> list[str]:
    return [entry.key for entry in path if isinstance(entry, jax.tree_util.DictKey)]


def _labels(params: Any, groups: Collection[str]) -> Any:
    """The innermost name that has a rate decides."""
    return jax.tree.map_with_path(
        lambda path, _: next((name for name in _names(path)[::-1] if name in groups), ""), params
    )


def _decayed(params: Any) -> Any:
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.ndim > 1 and not _names(path)[-1].startswith("bias"), params
    )
