"""Runs a network over any number of images, in batches of fixed size, on every local device."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from marn_jax.devices import on_accelerator, usable_cores

Sizes = tuple[int, int]

_MICRO_BATCH = 2  # On a CPU, this many images' activations fit the cache.


def map_images(function: Callable[[Any], Any], images: Any, has_large_kernels: bool) -> Any:
    """`jax.vmap(function)(images)`. Large kernels want many images for each reading."""
    if on_accelerator() or has_large_kernels:
        return jax.vmap(function)(images)
    return jax.lax.map(function, images, batch_size=_MICRO_BATCH)


class BatchedNetwork:
    """Wraps `function(weights, images)`; any count of images costs at most two compilations.

    Each kind of device has the sizes of a full batch and of a small one.
    """

    def __init__(self, function: Callable[..., Any], weights: Any, cpu: Sizes, accelerator: Sizes):
        self._function = jax.jit(function)
        self._replicas = [jax.device_put(weights, device) for device in jax.local_devices()]
        self._batch, self._small_batch = accelerator if on_accelerator() else cpu
        # Whole batches side by side use a CPU better than threads inside each small operation,
        # and on an accelerator the second batch's transfer overlaps the first's arithmetic.
        self._threads = 2 * len(self._replicas) if on_accelerator() else usable_cores()

    @property
    def preferred_batch_size(self) -> int:
        """How many images a call should bring to keep every thread busy."""
        return 4 * self._batch * self._threads

    def __call__(self, images: np.ndarray) -> Any:
        size = self._batch if len(images) > self._batch // 2 else self._small_batch

        def run(start: int) -> Any:
            batch = images[start : start + size]
            spare = np.zeros((size - len(batch), *batch.shape[1:]), batch.dtype)
            padded = np.concatenate([batch, spare])
            result = self._function(self._replicas[start // size % len(self._replicas)], padded)
            return jax.tree.map(lambda rows: np.array(rows)[: len(batch)], result)

        if len(images) <= size:
            return run(0)
        with ThreadPoolExecutor(self._threads) as pool:
            results = list(pool.map(run, range(0, len(images), size)))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *results)
