"""Runs a network over any number of images, in batches of fixed size, on every local device."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from marn_jax.devices import usable_cores


class BatchedNetwork:
    """Wraps `function(weights, images)`; any count of images costs at most two compilations."""

    def __init__(self, function: Callable[..., Any], weights: Any, batch: int, small_batch: int):
        self._function = jax.jit(function)
        self._replicas = [jax.device_put(weights, device) for device in jax.local_devices()]
        self._batch, self._small_batch = batch, small_batch
        # Whole batches side by side use a CPU better than threads inside each small operation,
        # and on an accelerator the second batch's transfer overlaps the first's arithmetic.
        on_cpu = jax.default_backend() == "cpu"
        self._threads = usable_cores() if on_cpu else 2 * len(self._replicas)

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
