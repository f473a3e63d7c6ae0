"""Kills each stage at 20 random moments: `python -m benchmarks.kills --config=... [OVERRIDES]`.

After every kill the same command is started again. Whenever a stage gets to its end, its files
must equal an undisturbed run's, and it then starts over until all its kills have landed.
"""

import hashlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from array_record.python.array_record_module import ArrayRecordReader
from tensorflow_datasets.proto import tf_example_pb2

from marn_jax.files import file_sha256

KILLS = 20
OUTPUTS = {
    "prepare": ("cache/prepared/*/tallies.json", "cache/prepared/*/*/[0-9]*/*.array_record-*"),
    "embed": ("cache/features/*/features.f16", "cache/features/*/store.json"),
    "train": ("work/aggregator.safetensors", "work/metrics.jsonl"),
    "evaluate": ("work/results.json",),
    "report": ("work/report/*.csv", "work/report/*.md", "work/report/*.png"),
}


def start(stage: str, folder: Path) -> subprocess.Popen[bytes]:
    places = {
        "MARN_CACHE": str(folder / "cache"),
        "JAX_COMPILATION_CACHE_DIR": str(folder.parent / "compiled"),
    }
    command = [sys.executable, "launch.py", stage, f"--workdir={folder / 'work'}", *sys.argv[1:]]
    environment = os.environ | places | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )


def content(path: Path) -> str:
    """A file's hash. Protobuf orders a record's fields at random, so they are sorted first."""
    if ".array_record" not in path.name:
        return file_sha256(path)
    records = ArrayRecordReader(str(path)).read_all()
    ordered = (
        each.SerializeToString(deterministic=True)
        for each in map(tf_example_pb2.Example.FromString, records)
    )
    return hashlib.sha256(b"".join(ordered)).hexdigest()


def outputs(stage: str, folder: Path) -> dict[Path, str]:
    return {
        p.relative_to(folder): content(p)
        for pattern in OUTPUTS[stage]
        for p in folder.glob(pattern)
    }


def run_stage(stage: str, before: Path, folder: Path, moments: list[float]) -> float:
    """From a copy of `before` to the stage's end, using up `moments`. Gives the last try's time."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(before, folder)
    while True:
        began, process = time.monotonic(), start(stage, folder)
        try:
            errors = process.communicate(
                timeout=moments[-1] * random.uniform(0.5, 1) if moments else None
            )[1]
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
            moments.pop()
            continue
        assert process.returncode == 0, errors.decode()
        return time.monotonic() - began


def main(root: Path) -> None:
    random.seed(0)
    before, calm, killed = root / "before", root / "calm", root / "killed"
    before.mkdir()
    for stage in OUTPUTS:
        # The second run has its programs compiled, as the killed ones will.
        duration = min(run_stage(stage, before, calm, []) for _ in range(2))
        expected, moments, ends = outputs(stage, calm), [duration] * KILLS, 0
        while moments:
            run_stage(stage, before, killed, moments)
            assert expected and outputs(stage, killed) == expected, f"{stage} differs"
            ends += 1
        print(
            f"{stage}: {KILLS} kills, {ends} ends, each equal in all {len(expected)} files",
            flush=True,
        )
        shutil.rmtree(before)
        calm.rename(before)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
