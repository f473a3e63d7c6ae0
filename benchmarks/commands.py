"""Whole commands as users meet them: `python -m benchmarks.commands`.

Each runs once with an empty compilation cache and then twice with a warm one, always in a
new process and a new workdir.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

LAUNCH = Path(__file__).parents[1] / "launch.py"
_SWEEP = ["sweep", "--config.baselines=", "--config.model.name=nan", "--config.train.steps=50"]


def run(arguments: Sequence[str | Path], cache: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MB, of a Python process with these arguments."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | {"MARN_CACHE": str(cache), "PYTHONPATH": str(LAUNCH.parent)},
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        assert status == 0, output.read().decode()
        return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    for name, arguments in {
        "--help": ["--help"],
        "quickstart": ["run"],
        "sweep of 1 cell": _SWEEP,
        "sweep of 6 cells": [
            *_SWEEP,
            "--config.sweep.seeds=0,1,2",
            "--config.sweep.grid.train.learning_rate=0.01,0.03",
        ],
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            (cold, memory), *warm = (run([LAUNCH, *arguments], Path(cache)) for _ in range(3))
            programs = len(list(Path(cache).glob("compiled/*-cache")))
        print(
            f"{name:18}cold {cold:5.1f} s  warm {statistics.median(s for s, _ in warm):6.2f} s"
            f"{memory:6.0f} MB{programs:4} programs compiled",
            flush=True,
        )


if __name__ == "__main__":
    main()
