"""What each CPU fast path gains over its plain form: `python -m benchmarks.kernels`."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

from marn_jax import TemplateBatch
from marn_jax.aggregators import recurrence
from marn_jax.aggregators.marn import Marn
from marn_jax.devices import keep_freed_memory
from marn_jax.embedders.onnx_graph import import_graph
from marn_jax.embedders.published import SFACE
from marn_jax.kernels import batches, convolution

_TURNS = 9
_SAME = ((1, 1), (1, 1))


def gain(
    build: Callable[[], tuple[Callable[..., Any], Any]], plainly: AbstractContextManager[Any]
) -> float:
    """The plain form's median time over the fast one's, in turns."""
    programs = []
    for context in (nullcontext(), plainly):
        with context:
            function, arguments = build()
            arguments = jax.device_put(arguments)
            programs.append((jax.jit(function).lower(*arguments).compile(), arguments))
    times = np.zeros((_TURNS, 2))
    for turn, side in np.ndindex(times.shape):
        start = time.perf_counter()
        jax.block_until_ready(programs[side][0](*programs[side][1]))
        times[turn, side] = time.perf_counter() - start
    fast, plain = np.median(times, axis=0)
    return float(plain / fast)


def random(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def layer(images: tuple[int, ...], kernel: tuple[int, ...], precision: str) -> Any:
    padding, keeps_size = _SAME if kernel[0] == 3 else ((0, 0), (0, 0)), kernel[2] > 1
    lowered = convolution.lower_kernel(random(*kernel), keeps_size, precision)
    return (
        lambda x, k: convolution.convolve(x, k, padding=padding, precision=precision),
        (random(*images), lowered),
    )


def pooling() -> Any:
    return lambda x: convolution.max_pool(x, (3, 3), (2, 2), _SAME), (random(32, 46, 46, 32),)


def sface() -> Any:
    graph = import_graph(SFACE.locate(), "float32")
    return lambda w, x: graph.forward(w, x)[0], (graph.weights, random(16, 112, 112, 3))


def marn(clips: int) -> Any:
    batch = TemplateBatch.of(random(clips, 256, 512), np.full(clips, 190))
    variables = jax.jit(Marn().init)(jax.random.key(0), batch)
    return lambda v, b: Marn().apply(v, b).vectors, (variables, batch)


def main() -> None:
    keep_freed_memory()
    auto = convolution.resolve_precision("auto")

    def plain(module: Any) -> Any:
        return patch.object(module, "on_accelerator", lambda: True)

    def plain_scan() -> Any:
        return patch.object(recurrence, "fastest_scan", lambda plain, *_: plain)

    rows = {
        "LSTM in blocks, 16 clips": (lambda: marn(16), plain_scan()),
        "LSTM in blocks, one clip": (lambda: marn(1), plain_scan()),
        "Depthwise convolution as shifted copies": (
            lambda: layer((16, 56, 56, 128), (3, 3, 1, 128), "float32"),
            plain(convolution),
        ),
        f"1x1 convolution as a product, {auto}": (
            lambda: layer((16, 14, 14, 512), (1, 1, 512, 512), auto),
            plain(convolution),
        ),
        "Winograd, 256 channels": (
            lambda: layer((16, 14, 14, 256), (3, 3, 256, 256), "float32"),
            plain(convolution),
        ),
        "Max pooling as shifted copies": (pooling, plain(convolution)),
        "Two images at a time, SFace": (sface, plain(batches)),
    }
    for name, (build, plainly) in rows.items():
        print(f"{name}: {gain(build, plainly):.2f}", flush=True)


if __name__ == "__main__":
    main()
