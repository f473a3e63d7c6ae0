"""Writes format_1.tar.xz, from made-up data, with the code of release 0.1.0.

git archive 1eb5b7c | tar x -C OLD; cd OLD; PYTHONPATH=. python THIS_FILE
"""

import os
import shutil
import signal
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

import marn_jax
from marn_jax.cli.main import main
from marn_jax.training.aggregation import AggregatorTraining
from tests.support import QUICK, marn, save_npz, synthetic_arrays, thumbnail_embedder


def write_runs():
    fields = QUICK | {"data.path": save_npz(Path()), "seed": 1, "report.resamples": 100}
    pooled = fields | {"model.name": "quality_pool", "model.hidden": 4, "baselines": "avg_pool"}
    marn("run", "features", "finished", pooled)
    main(["export", "--workdir=finished", "export"])
    clips = np.split(synthetic_arrays()["features"][:40], 2)
    np.save("vectors.npy", marn_jax.load_aggregator("export").aggregate(clips))
    marn("run", "features", "loaded", pooled | {"pretrained": "export"})
    # A field that only a baseline has, and weights that no method of the run takes.
    loose = {"model.hidden": 4, "baselines": "lstm", "pretrained": "export"}
    marn("run", "features", "loose", fields | loose)
    marn("sweep", "features", "sweep", pooled | {"sweep.seeds": "0,1"})

    advance = AggregatorTraining.advance

    def stop_at_four(self, learners, batches, steps):
        if 4 in steps:
            signal.raise_signal(signal.SIGTERM)
        return advance(self, learners, batches, steps)

    with patch.object(AggregatorTraining, "advance", stop_at_four), suppress(SystemExit):
        marn("run", "features", "stopped", pooled)


def write_picture_runs():
    for index in range(24):
        path = Path(f"tree/{index // 3}/{index}.pgm")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P5 2 2 255 " + np.random.default_rng(index).bytes(4))
        os.utime(path, (0, 0))
    fields = {"data.path": "tree", "data.cropped": True, "data.align": False, "baselines": ""}
    fields |= {"model.name": "avg_pool", "report.resamples": 100, "embedder.precision": "float32"}
    marn("run", "folder", "pictures", fields | thumbnail_embedder(Path()))
    sizes = {"name": "sphere4", "width": 1 / 64, "dimension": 4, "steps": 1, "batch": 2}
    sizes["learning_rate"] = 1e-4
    marn("run", "folder", "backbone", fields | {f"backbone.{k}": v for k, v in sizes.items()})


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name("format_1.tar.xz")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["MARN_CACHE"] = "cache"
        write_runs()
        write_picture_runs()
        for spare in ("**/tensorboard", "**/report", "cache/compiled", "loose/**/checkpoints"):
            for path in list(Path().glob(spare)):
                shutil.rmtree(path)
        for mark in Path().rglob("commit_success.txt"):  # Orbax names the temporary folder in it.
            mark.write_text("")
        with tarfile.open(target, "w:xz") as archive:
            archive.add(".", filter=anonymous)
