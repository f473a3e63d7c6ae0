"""How the package calls any aggregator's module, a user's included."""

from dataclasses import replace
from functools import cache
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import AggregatorModule, Pooled
from marn_jax.errors import InputError
from marn_jax.features.extras import Extras, ExtraType, ExtraTypes
from marn_jax.features.templates import TemplateBatch, pad_templates

MOST_PARAMETERS = 2**30

Variables = dict[str, Any]  # Linen's collections.


def has_own_score(module: AggregatorModule) -> bool:
    return _method(module, "score") is not AggregatorModule.score


def has_fit(module: AggregatorModule) -> bool:
    return _method(module, "fit") is not AggregatorModule.fit


def widened(batch: TemplateBatch) -> TemplateBatch:
    """With all its floats as float32, whatever a store keeps them as."""
    extras = {name: x.astype(ExtraType.of(x).dtype) for name, x in batch.extras.items()}
    return replace(batch, features=batch.features.astype(jnp.float32), extras=Extras(extras))


def pool(module: AggregatorModule, batch: TemplateBatch) -> Pooled:
    """Calls a bound module, which may return its vectors alone."""
    result = module(widened(batch))
    vectors, attention, penalty = Pooled(*result) if isinstance(result, tuple) else Pooled(result)
    rows, name = len(batch.mask), type(module).__name__
    _require_shape(f"the vectors of {name}", vectors, "[B, E]", rows, None)
    _require_shape(f"the penalty of {name}", penalty, "[]")
    if attention is not None:
        _require_shape(f"the attention of {name}", attention, "[B, T]", *batch.mask.shape)
        attention = attention.astype(jnp.float32)
    # Whatever a method makes of an empty template, it must match nobody.
    vectors = jnp.where(batch.lengths[:, None] > 0, vectors.astype(jnp.float32), 0)
    return Pooled(vectors, attention, jnp.float32(penalty))


def score(module: AggregatorModule, first: Array, second: Array) -> Array:
    """Calls a bound module's comparison."""
    scores = _method(module, "score")(module, first, second)
    name = f"the score of {type(module).__name__}"
    _require_shape(name, scores, "[len(first), len(second)]", len(first), len(second))
    return scores.astype(jnp.float32)


def apply_module(module: AggregatorModule, variables: Any, batch: TemplateBatch) -> Pooled:
    return cast(Pooled, module.apply(variables, batch, method=pool))


def init_module(
    module: AggregatorModule, key: Array, batch: TemplateBatch
) -> tuple[Pooled, Variables]:
    """Whatever kind of template it trains on, a method gets the variables of both."""

    def everything(bound: AggregatorModule) -> Pooled:
        video, stills = (
            pool(bound, replace(batch, is_video=is_video, training=True))
            for is_video in (True, False)
        )
        _require_shape(
            f"the vectors of {type(module).__name__} for stills",
            stills.vectors,
            "that of a video's",
            *video.vectors.shape,
        )
        score(bound, video.vectors, jnp.concatenate([stills.vectors, stills.vectors]))
        return video

    pooled, variables = module.init_with_output(key, method=everything)
    # What `sow` collects is a growing tuple, and no state.
    is_sown = {
        name: any(
            isinstance(leaf, tuple)
            for leaf in jax.tree.leaves(tree, lambda x: isinstance(x, tuple))
        )
        for name, tree in variables.items()
    }
    return pooled, {name: tree for name, tree in variables.items() if not is_sown[name]}


def trace_module(
    module: AggregatorModule, dimension: int, extras: ExtraTypes
) -> tuple[Pooled, Variables]:
    """The shapes of its output and variables. This computes nothing, and finds most mistakes."""
    return _trace(module, dimension, tuple(extras.items()))


def is_trainable(module: AggregatorModule, dimension: int, extras: ExtraTypes) -> bool:
    variables = trace_module(module, dimension, extras)[1]
    if (count := sum(leaf.size for leaf in jax.tree.leaves(variables))) > MOST_PARAMETERS:
        raise InputError(
            f"this model would have {count:,} parameters, and the limit is {MOST_PARAMETERS:,}; "
            "lower the sizes in the model section"
        )
    return bool(variables) or has_fit(module)


@cache
def _trace(
    module: AggregatorModule, dimension: int, extras: tuple[tuple[str, ExtraType], ...]
) -> tuple[Pooled, Variables]:
    example = pad_templates([], (2, 3, dimension), extras=dict(extras))
    if module.uses_references:
        example = replace(example, references=example.features[:, 0])
    return jax.eval_shape(lambda batch: init_module(module, jax.random.key(0), batch), example)


def _method(module: AggregatorModule, name: str) -> Any:
    """From the class, as a layer or a field may have the same name."""
    method = getattr(type(module), name)
    return method if callable(method) else getattr(AggregatorModule, name)


def _require_shape(what: str, value: Any, meaning: str, *sizes: int | None) -> None:
    shape = None if value is None else jnp.shape(value)
    if (
        shape is None
        or len(shape) != len(sizes)
        or any(wanted not in (None, size) for wanted, size in zip(sizes, shape, strict=True))
    ):
        wanted = ", ".join("E" if size is None else str(size) for size in sizes)
        raise InputError(
            f"{what} must have the shape {meaning}, here [{wanted}], not {shape and list(shape)}"
        )
