"""Refuses a user's method whose vectors depend on how far a batch is padded."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from marn_jax.aggregators.calling import apply_module, has_own_score, init_module
from marn_jax.aggregators.contract import AggregatorModule, unit
from marn_jax.errors import InputError
from marn_jax.features.extras import ExtraTypes
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import Template, TemplateBatch, pad_templates

_FRAMES, _PADDED = 4, 32
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 1e-2  # Well above the rounding of 32 bits, and of 16.


def require_masking(module: AggregatorModule, store: FeatureStore, extras: ExtraTypes) -> None:
    """Pools the store's first few frames with no padding, and with much."""
    template = Template.at(store, [slice(_FRAMES)], extras=extras)
    batches = [
        pad_templates([template], (1, length, store.dimension), extras=extras)
        for length in (_FRAMES, _PADDED)
    ]
    with jax.default_matmul_precision("highest"):
        is_half = "f16[" in str(_vectors.trace(module, batches).jaxpr)
        tight, padded = np.asarray(_vectors(module, batches))
    tolerance = _HALF_TOLERANCE if is_half else _TOLERANCE
    if np.linalg.norm(padded - tight) > tolerance * np.linalg.norm(tight):
        raise InputError(
            f"the vectors of {type(module).__name__} change with the padding of a batch; give "
            "batch.mask to all that crosses frames, such as attention, a softmax or a mean"
        )


@partial(jax.jit, static_argnums=0)
def _vectors(module: AggregatorModule, batches: list[TemplateBatch]) -> Array:
    first, key = batches[0], jax.random.key(0)
    if module.uses_references:
        first = replace(first, references=unit(first.features[:, 0]))
    variables = init_module(module, key, first)[1]

    def awake(weights: Array) -> Array:
        """A layer that starts at zero would hide what lies before it."""
        noise = jax.random.normal(key, weights.shape) / np.sqrt(np.prod(weights.shape[:-1]))
        return jnp.where(weights.any(), weights, noise.astype(weights.dtype))

    variables["params"] = jax.tree.map(awake, variables.get("params", {}))
    vectors = jnp.concatenate([apply_module(module, variables, each).vectors for each in batches])
    return vectors if has_own_score(module) else unit(vectors)  # A cosine ignores lengths.
