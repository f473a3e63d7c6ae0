import csv

import numpy as np
import pytest

from marn_jax import load_aggregator
from marn_jax.aggregators.registry import AGGREGATORS
from marn_jax.cli.main import main
from tests.support import QUICK, ROOT, marn, refusal, save_npz, synthetic_arrays


def test_shards_failures_and_one_report(tmp_path, capsys):
    groups = np.where(synthetic_arrays()["subjects"] % 2, "=1+1", "a|b")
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


def test_the_manuals_own_aggregator_trains_exports_and_loads(tmp_path):
    source = (ROOT / "docs/architecture.md").read_text().split("```python\n")[1].split("```")[0]
    (tmp_path / "mine.py").write_text(source)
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
        ]
        clips = [synthetic_arrays()["features"][:9]]
        np.testing.assert_array_equal(
            *(load_aggregator(tmp_path / each).aggregate(clips) for each in ("w", "out"))
        )
    finally:
        AGGREGATORS.pop("linear_quality", None)


def test_test_people_leave_another_training_set_and_overlap_is_stated(tmp_path):
    arrays = synthetic_arrays()
    letters = np.array(list("abcdefghijklmnopqrstuvwx"))[arrays["subjects"]]
    (tmp_path / "other").mkdir()
    splits = np.where(arrays["subjects"] < 20, "train", "test")
    own = save_npz(tmp_path, subjects=np.strings.add("Mc_", letters), splits=splits)
    other = save_npz(
        tmp_path / "other",
        subjects=np.strings.add("mc ", letters),
        splits=np.where(arrays["subjects"] < 4, "test", "train"),
    )
    fields = QUICK | {"data.path": own, "model.name": "quality_pool", "baselines": ""}

    results = marn(
        "run", "features", tmp_path / "a", fields | {"evaluate.also": f"features={other}"}
    )
    assert results["notes"] == ["The training people overlap the test: 4 are also in mine.npz."]
    assert "features/clip_to_still" in results["methods"]["quality_pool"]["protocols"]

    assert not marn(
        "run", "features", tmp_path / "b", fields | {"train.data": f"features={other}"}
    )["notes"]
    assert '"media kept out as test people\'s": 16' in (tmp_path / "b/config.json").read_text()
