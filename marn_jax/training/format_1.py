"""Checkpoints of release 0.1.0, in today's layout."""

from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.marn_plus import USUAL_CUES
from marn_jax.devices import place

_MOMENTS = ("mu", "nu", "trace")


def upgraded(old: dict[str, Any], step: int, fresh: Any) -> Any:
    """`old`'s arrays in the structure of `fresh`, and on its devices."""
    learner = old["learner"]
    is_embedder = "head" in learner

    def find(names: list[Any]) -> Any:
        if names[0] == "best":
            return _at(old, names)
        _, field, *rest = names
        if field == "step" or rest[-1] == "count":
            return step
        if field == "opt_state":
            first = next(i for i, name in enumerate(rest) if name in _MOMENTS)
            moment, part, *rest = rest[first:]
            homes = ("network", "head") if is_embedder else ("params", "classifier")
            return _at(learner["optimizer"], [moment, homes[part == "loss"], *rest])
        part, *rest = rest
        if part == "model":
            return _at(learner["variables"], ["params", *rest] if field == "params" else rest)
        if is_embedder:
            return learner["head" if field == "params" else "head_state"][rest[-1]]
        return learner["variables"]["classifier"][rest[-1]]

    def carried(path: tuple[Any, ...], like: jax.Array) -> jax.Array:
        names = [getattr(entry, "key", getattr(entry, "name", None)) for entry in path]
        return place(np.asarray(find(names), like.dtype).reshape(like.shape), like.sharding)

    return jax.tree.map_with_path(carried, fresh)


def _at(tree: Any, names: list[str]) -> Any:
    for name in names:
        # marn_plus had these in its code.
        tree = tree[name] if name in tree else USUAL_CUES[name]
    return tree
