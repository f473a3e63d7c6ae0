"""One mesh with one `data` axis: batches are split along it, and everything else is replicated."""

import os
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec


def usable_cores() -> int:
    """The cores that this process may use, which a scheduler may have limited."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def data_mesh() -> Mesh:
    # Under the default, explicit axes, a batch-by-batch similarity matrix is a type error.
    return jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AxisType.Auto,))


def replicated() -> NamedSharding:
    return NamedSharding(data_mesh(), PartitionSpec())


def shard_rows(tree: Any) -> Any:
    """Splits each array's rows over the devices, first adding zero rows until they divide."""
    sharding = NamedSharding(data_mesh(), PartitionSpec("data"))

    def place(array: np.ndarray) -> jax.Array:
        if missing := -len(array) % jax.device_count():
            array = np.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(place, tree)
