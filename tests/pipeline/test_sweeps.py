import csv
import shutil

import numpy as np
import pytest

from marn_jax import load_aggregator
from marn_jax.aggregators.registry import AGGREGATORS
from marn_jax.cli.main import main
from tests.support import QUICK, ROOT, marn, refusal, save_npz, synthetic_arrays


def test_shards_failures_and_one_report(tmp_path, capsys, figures):
    groups = np.where(np.arange(96) % 2, "=1+1", "a|b")
    fields = QUICK | {
        "data.path": save_npz(tmp_path, by_group=groups),
        "model.name": "marn",
        "baselines": "avg_pool",
        "sweep.grid.model.modes": "1,3,2",
        "sweep.seeds": "0,1",
    }
    workdir = tmp_path / "w"
    with pytest.raises(SystemExit, match="2 of 4 cells failed"):
        marn("sweep", "features", workdir, fields, "--shard=0/2")
    assert not (workdir / "results.json").exists()
    results = marn("sweep", "features", workdir, fields, "--shard=1/2")
    assert (
        "Missing, as failed or unfinished: modes=3 (seed 0); modes=3 (seed 1)"
        in capsys.readouterr().out
    )
    assert list(results["methods"]) == ["avg_pool", "modes=1", "modes=2"]

    runs = results["methods"]["modes=2"]["runs"]
    # Every row and seed is tested on the same quarter of the people, the average's included.
    tested = {tuple(np.load(path)["0/subjects"]) for path in workdir.rglob("outcomes.npz")}
    assert [len(set(subjects)) for subjects in tested] == [6]
    mean = np.mean([run["protocols"]["clip_to_still"]["rank1"] for run in runs])
    with (workdir / "report/results.csv").open() as file:
        rows = [
            r
            for r in csv.DictReader(file)
            if (r["protocol"], r["method"], r["metric"]) == ("clip_to_still", "modes=2", "rank1")
        ]
    assert [row["group"] for row in rows] == ["", "'=1+1", "a|b"]
    assert float(rows[0]["value"]) == pytest.approx(mean)
    assert [run["seed"] for run in runs] == [0, 1]
    assert {"modes.png", "clip_to_still.png", "tables.tex"} <= {
        path.name for path in (workdir / "report").iterdir()
    }

    weights = sorted(workdir.rglob("aggregator.safetensors"))
    before = [path.stat().st_mtime_ns for path in weights]
    assert "2 of 8 cells failed" in refusal("sweep", "features", workdir, fields)
    assert [path.stat().st_mtime_ns for path in weights] == before
    assert "holds a sweep" in refusal(
        "train", "features", workdir, {"data.path": fields["data.path"], "model.name": "marn"}
    )


def test_the_first_releases_own_aggregator_trains_exports_and_loads(tmp_path, figures):
    shutil.copy(ROOT / "tests/releases/linear_quality.py", tmp_path / "mine.py")
    try:
        fields = QUICK | {
            "data.path": save_npz(tmp_path),
            "model.temperature": 2,
            "evaluate.robustness": True,
        }
        results = marn("run", tmp_path / "mine.py", tmp_path / "w", fields)
        [run] = results["methods"]["linear_quality"]["runs"]
        assert (run["parameters"], run["model"]["temperature"]) == (17, 2)
        assert (tmp_path / "w/report/robustness.png").exists()
        main(["export", f"--workdir={tmp_path / 'w'}", str(tmp_path / "out")])
        assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
            "aggregator.json",
            "aggregator.safetensors",
            "aggregator_source.py",
        ]
        clips = [synthetic_arrays()["features"][:9]]
        np.testing.assert_array_equal(
            *(load_aggregator(tmp_path / each).aggregate(clips) for each in ("w", "out"))
        )
    finally:
        AGGREGATORS.pop("linear_quality", None)


def averages(tmp_path):
    fields = {"data.path": save_npz(tmp_path), "model.name": "avg_pool", "baselines": ""}
    return fields | {"sweep.seeds": "0,1", "report.resamples": 100}


@pytest.mark.parametrize(
    "change",
    [{"data.frame_step": 2}, {"evaluate.protocols": "clip_to_stil"}, {"data.path": "absent.npz"}],
)
def test_a_refused_command_leaves_the_sweep_as_it_was(tmp_path, change):
    marn("sweep", "features", tmp_path / "w", averages(tmp_path))
    before = {path: path.read_bytes() for path in (tmp_path / "w").rglob("*") if path.is_file()}
    assert "cells failed" not in refusal("sweep", None, tmp_path / "w", change)
    assert {
        path: path.read_bytes() for path in (tmp_path / "w").rglob("*") if path.is_file()
    } == before


def test_shards_never_mix_splits_or_data(tmp_path, capsys):
    fields, workdir = averages(tmp_path), tmp_path / "w"
    marn("sweep", "features", workdir, fields | {"evaluate.split": "validation"}, "--shard=0/2")
    assert not marn("sweep", "features", workdir, fields, "--shard=1/2")
    results = marn("report", "features", workdir, fields)
    assert [run["seed"] for run in results["methods"]["avg_pool"]["runs"]] == [1]
    assert "unfinished: avg_pool (seed 0)" in capsys.readouterr().out

    save_npz(tmp_path, synthetic_arrays(seed=1))
    with pytest.raises(SystemExit, match="scored on different data"):
        marn("sweep", "features", workdir, fields, "--shard=0/2")
    assert len(marn("sweep", "features", workdir, fields)["methods"]["avg_pool"]["runs"]) == 2


def test_baselines_follow_the_test_and_unlike_rows_are_not_compared(tmp_path):
    fields = averages(tmp_path) | {"baselines": "avg_pool_raw", "sweep.seeds": "0"}
    marn("sweep", "features", tmp_path / "w", fields | {"sweep.grid.data.split_seed": "0,1"})
    with (tmp_path / "w/report/results.csv").open() as file:
        compared = {row["method"]: bool(row["difference"]) for row in csv.DictReader(file)}
    assert compared == {
        "avg_pool_raw, split_seed=0": False,
        "avg_pool_raw, split_seed=1": True,
        "split_seed=0": False,
        "split_seed=1": False,
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sweep.grid.model.modes": "1,2"}, "marn_plus has no model.modes"),
        ({"model.modes": 2, "sweep.seeds": "0,1"}, "marn_plus has no model.modes"),
        ({"sweep.grid.train.margin": "1,2"}, "varies train.margin, which none"),
        ({"sweep.grid.train.steps": "1,2", "pretrained": "sface"}, "varies train.steps"),
        ({"sweep.grid.data.frame_step": "1,2"}, "varies data.frame_step"),
        (
            {"sweep.variants.a.train.margin": 1, "sweep.variants.b.train.margin": 2},
            "'a' and 'b' differ in nothing",
        ),
        ({"sweep.variants.a.seed": 1}, "list seeds in sweep.seeds"),
        ({"sweep.variants.avg_pool.train.steps": 1}, "has a baseline's name"),
    ],
)
def test_an_ablation_of_nothing_is_refused(tmp_path, fields, message):
    assert message in refusal("sweep", "features", tmp_path / "w", fields)
