"""More steps for a finished run, and starting over."""

import json

import pytest

import marn_jax
from marn_jax import InputError
from marn_jax.configs import features
from tests.support import QUICK, logged, marn, refusal, save_npz


@pytest.fixture
def fields(tmp_path):
    fields = QUICK | {"data.path": save_npz(tmp_path), "model.name": "quality_pool"}
    return fields | {"baselines": "", "report.resamples": 100, "train.learning_rate": 0.02}


def test_a_sweep_carries_on_as_if_it_had_never_stopped(tmp_path, fields):
    fields |= {"sweep.seeds": "0,1"}
    marn("sweep", "features", tmp_path / "twice", fields | {"train.steps": 6})
    longer = fields | {"train.steps": 12}
    assert "has finished with these" in refusal("report", "features", tmp_path / "twice", longer)
    found = [marn("sweep", "features", tmp_path / name, longer) for name in ("twice", "once")]
    assert found[0] == found[1]
    for seed in (0, 1):
        [twice], [once] = (tmp_path.glob(f"{n}/cells/*/seed{seed}") for n in ("twice", "once"))
        assert list(logged(twice, "validation")) == [0, 4, 8, 12]
        for name in ("metrics.jsonl", "aggregator.safetensors"):
            assert (twice / name).read_bytes() == (once / name).read_bytes()
    assert "train.steps is 12 there" in refusal("sweep", "features", tmp_path / "once", fields)


def test_a_restart_deletes_only_the_run_and_only_once_the_new_one_is_sound(tmp_path, fields):
    fields, workdir = fields | {"train.schedule": "cosine"}, tmp_path
    first = marn_jax.run("features", workdir, fields)
    assert first == json.loads((workdir / "results.json").read_text())
    (workdir / "report/notes.txt").write_text("mine")
    weights = (workdir / "aggregator.safetensors").read_bytes()

    longer = fields | {"train.steps": 12}
    assert "cosine schedule cannot be lengthened" in refusal("run", "features", workdir, longer)
    for mistake, message in (
        ({"data.path": "absent.npz"}, "no file at"),
        ({"train.loss": "tripplet"}, "did you mean"),
        ({"model.name": "marn", "model.modes": 5}, "does not divide"),
        ({"pretrained": str(workdir)}, "would delete"),
    ):
        with pytest.raises(InputError, match=message):
            marn_jax.run("features", workdir, longer | mistake, restart=True)
    assert (workdir / "aggregator.safetensors").read_bytes() == weights

    marn("run", "features", workdir, fields | {"model.name": "avg_pool"}, "--restart")
    assert not (workdir / "checkpoints").exists()
    assert (workdir / "report/notes.txt").read_text() == "mine"
    again = marn_jax.run(features.get_config(), workdir, fields, restart=True)
    assert again == first
