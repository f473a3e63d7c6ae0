"""Times each piece of work beside its peers: `python -m benchmarks.speed [ROW ...]`.

Each row runs in a process of its own. Its contenders' results are checked against ours first,
and then they take turns. A row whose peer or model is missing says so and is skipped.
"""

import multiprocessing
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.embedder_rows import embedder_step, resnet, sface
from benchmarks.marn_rows import aggregate, marn_step
from benchmarks.pipeline_rows import pairs
from benchmarks.row import Row
from benchmarks.video_rows import SCENES, video
from marn_jax.devices import keep_freed_memory, usable_cores
from marn_jax.errors import InputError, require_choice
from marn_jax.kernels.convolution import matmul, resolve_precision

ROWS: dict[str, Callable[[], Row]] = {
    "sface": sface,
    "sphere64": partial(resnet, "sphere64"),
    "iresnet50": partial(resnet, "iresnet50"),
    "aggregate": aggregate,
    "marn_step_1": partial(marn_step, 1),
    "marn_step_4": partial(marn_step, 4),
    "embedder_step": embedder_step,
    "pairs": pairs,
} | {f"video_{name}": partial(video, name) for name in SCENES}
_STATUS = Path("/proc/self/status")


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ceiling(precision: str) -> float:
    """FLOP/s of a large matrix product: XLA's, or on a CPU NumPy's if that is faster."""
    on_cpu = jax.default_backend() == "cpu"
    size = 2048 if on_cpu else 8192
    matrix = jnp.ones((size, size), precision)
    product = jax.jit(lambda a: matmul(a, a, precision))
    ways = [lambda: product(matrix).block_until_ready()]
    if on_cpu:
        on_host = np.ones((size, size), np.float32)
        ways.append(lambda: on_host @ on_host)
    return 2 * size**3 / min(timed(way) for way in ways for _ in range(5))


def extra_megabytes(work: Callable[[], object]) -> float:
    """How far the process's memory rises during `work`; NaN where Linux cannot say."""

    def read(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", _STATUS.read_text())[0]) / 1024

    try:
        _STATUS.with_name("clear_refs").write_text("5")
    except OSError:
        work()
        return float("nan")
    before = read("VmRSS")
    work()
    return read("VmHWM") - before


def measure(row: Row, peak: float) -> None:
    results, first, memory = {}, {}, {}
    for name, work in row.contenders.items():
        start = time.perf_counter()
        memory[name] = extra_megabytes(lambda name=name, work=work: results.update({name: work()}))
        first[name] = time.perf_counter() - start
    ours, *_ = row.contenders
    for name, result in results.items():
        row.check(np.asarray(results[ours]), np.asarray(result), name)
    times: dict[str, list[float]] = {name: [] for name in row.contenders}
    for _ in range(row.turns):
        for name, work in row.contenders.items():
            time.sleep(0.2)  # The last contender's threads spin for a moment.
            times[name].append(timed(work))
    print(f"\n{row.title}")
    for name, seconds in times.items():
        median = statistics.median(seconds)
        share = f"{row.flops / median / peak:4.0%} of ceiling" if row.flops else ""
        print(
            f"  {name:34}{row.items / median:13,.1f} {row.unit}/s  spread "
            f"{np.ptp(seconds) / median:3.0%}"
            f"  ours {median / statistics.median(times[ours]):5.2f}x"
            f"  first call {first[name]:5.1f} s  +{memory[name]:5.0f} MB  {share}",
            flush=True,
        )


def run_row(name: str) -> None:
    keep_freed_memory()  # As the command does. The peers share the process, and so the setting.
    try:
        row = ROWS[name]()
    except (ImportError, InputError) as error:
        print(f"\n{name}: skipped, as {error}")
        return
    measure(row, ceiling(resolve_precision("auto")))


def describe_machine() -> None:
    precision = resolve_precision("auto")
    print(
        f"{jax.devices()[0].device_kind} ({platform.machine()}, {usable_cores()} cores), "
        f"JAX {jax.__version__}; "
        f"ceiling {ceiling(precision) / 1e9:,.0f} GFLOP/s in {precision}"
    )


def main(names: list[str]) -> None:
    for name in names:
        require_choice("row", name, ROWS)
    failed = False
    for target, arguments in [
        (describe_machine, ()),
        *((run_row, (name,)) for name in names or ROWS),
    ]:
        process = multiprocessing.get_context("spawn").Process(target=target, args=arguments)
        process.start()
        process.join()
        failed |= process.exitcode != 0
    sys.exit(failed)


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too.
    main(sys.argv[1:])
