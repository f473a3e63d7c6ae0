"""Time and memory at full size, on synthetic features: `python -m benchmarks.scale [CASE ...]`.

Memory is the peak of the process's anonymous pages, and so leaves out the mapped file.
"""

import multiprocessing
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np

from marn_jax.aggregators.registry import build_module
from marn_jax.evaluation.scorer import Scorer
from marn_jax.features.derived import derive_protocols
from marn_jax.features.media import Media, with_splits
from marn_jax.features.protocols import Identification, MediaGroups
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import pad_templates
from marn_jax.inference.trained import Aggregator
from marn_jax.settings import TrainSettings
from marn_jax.training.aggregation import AggregatorTraining

RNG = np.random.default_rng(0)
SIZE = 512
Work = Callable[[], object]


def synthetic_store(folder: Path, lengths: np.ndarray, subjects: np.ndarray) -> FeatureStore:
    block, path = RNG.normal(size=(65_537, SIZE)).astype(np.float16), folder / "features.f16"
    with path.open("wb") as file:
        for _ in range(lengths.sum() // len(block) + 1):
            file.write(block.tobytes())
    names, kinds = np.arange(len(lengths)).astype(str), np.where(lengths > 1, "video", "still")
    media = Media(names, lengths, subjects.astype(str), kinds, names, np.full(len(names), ""))
    features = np.asarray(np.memmap(path, np.float16, "r", shape=(lengths.sum(), SIZE)))
    return FeatureStore(features, with_splits(media, 0), {"dataset": {"name": ""}, "embedder": {}})


def untrained(name: str) -> Aggregator:
    module = build_module(name, {})
    return Aggregator(
        name, module, jax.jit(module.init)(jax.random.key(0), pad_templates([], (1, 1, SIZE))), SIZE
    )


def long_template(name: str, frames: int, folder: Path) -> Work:
    store = synthetic_store(folder, np.array([frames]), np.zeros(1))
    return partial(untrained(name).aggregate, [store.features])


def ijbs(name: str, folder: Path) -> Work:
    """9 million frames in 3,852 video templates of 202 people, and 28 photographs of each."""
    shares = RNG.lognormal(size=3852)
    lengths = np.concatenate([2 + (9e6 * shares / shares.sum()).astype(int), np.ones(5656, int)])
    subjects, rows = np.arange(len(lengths)) % 202, np.arange(len(lengths))
    store, parts = synthetic_store(folder, lengths, subjects), np.arange(202) % 2
    videos, stills = (
        [rows[(subjects == s) & (kind == (lengths > 1))] for s in range(202)]
        for kind in (True, False)
    )
    probes, booking = MediaGroups.of(range(3852), True), MediaGroups.of(stills, False)
    protocols = [
        Identification(probes, MediaGroups.of([each[0] for each in stills], False), parts),
        Identification(probes, booking, parts),
        Identification(MediaGroups.of(videos, True), booking, parts),
        Identification(
            MediaGroups.of(range(202, 3852), True), MediaGroups.of(range(202), True), parts
        ),
        Identification(MediaGroups.of(range(79), True), booking, parts),
    ]
    scorer = Scorer(untrained(name), store)
    return lambda: [scorer.score(protocol).metrics() for protocol in protocols]


def many_subjects(count: int, folder: Path) -> Work:
    """Seven clips of 16 frames a person: ten training steps, then the test protocol."""
    store = synthetic_store(folder, np.full(7 * count, 16), np.arange(7 * count) // 7)

    def work() -> None:
        training = AggregatorTraining(
            "nan", build_module("nan", {}), store, TrainSettings(steps=10)
        )
        Scorer(training.run(folder), store).score(
            derive_protocols(store.media, "test")["clip_to_clip"]
        ).metrics()

    return work


CASES: dict[str, Callable[[Path], Work]] = {
    **{
        f"{name}_{n}_frames": partial(long_template, name, n)
        for name in ("marn_plus", "marn")
        for n in (50_000, 200_000)
    },
    **{f"ijbs_{name}": partial(ijbs, name) for name in ("avg_pool_raw", "nan")},
    **{f"{count}_subjects": partial(many_subjects, count) for count in (3107, 31_070)},
}


def measure(case: str) -> None:
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(
                peak, int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0])
            )
            time.sleep(0.01)

    with tempfile.TemporaryDirectory() as folder:
        work = CASES[case](Path(folder))
        threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter()
        work()
        print(f"{case:28}{time.perf_counter() - start:7.1f} s{peak / 2**20:7.2f} GB", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(chosen,))
        process.start()
        process.join()
