"""Each mistake gets one line that says what to do."""

import subprocess
import sys

import numpy as np
import pytest

from marn_jax.cli.main import main
from tests.support import QUICK, ROOT, marn, refusal, save_npz, synthetic_arrays

ARRAYS = synthetic_arrays()


@pytest.mark.parametrize(
    ("fields", "arrays", "message"),
    [
        (
            {"model.modes": 5},
            {},
            "model.modes=5 does not divide the embeddings' 16 values; choose from 1, 2, 4",
        ),
        ({"model.modes": 0}, {}, "model.modes must be at least 1"),
        ({"model.mode": 8}, {}, "did you mean 'model.modes'"),
        ({"model.name": "marm"}, {}, "did you mean 'marn'"),
        ({"train.step": 8}, {}, "did you mean 'train.steps'"),
        ({"train.steps": "many"}, {}, "train.steps must be a whole number"),
        ({"train.loss": "l2"}, {}, "choose from: triplet"),
        ({"train": 3}, {}, "train is a section"),
        ({"seed.x": 3}, {}, "unknown field 'seed.x'"),
        ({"train.subjects": 1}, {}, "needs pairs"),
        ({"data.path": "absent.npz"}, {}, "no file at absent.npz"),
        ({"data.path": ""}, {}, "--config.data.path"),
        (
            {"data.name": "lwf", **{"embedder.name": "absent.onnx"}},
            {},
            "no embedder at absent.onnx",
        ),
        ({"evaluate.protocols": "clip_to_stil"}, {}, "did you mean 'clip_to_still'"),
        ({}, {"features": ARRAYS["features"] * np.nan}, "NaN"),
        ({}, {"features": ARRAYS["features"][None]}, "need 1 lengths"),
        ({"model.name": "marn_plus", "model.modes": 8}, {}, "marn_plus has no model.modes"),
        ({"model.hidden": 10**5}, {}, "parameters, and the limit is 1,073,741,824"),
        ({"train.templates": 1000}, {}, "train.templates may be up to 64"),
        ({"report.resamples": 10**9}, {}, "report.resamples may be up to 20,000"),
        ({}, {"subjects": np.resize(["7", "007", "8"], 96)}, "'007' and '7' differ only"),
        ({}, {"subjects": np.resize(["Al", "al", "Bo"], 96)}, "'Al' and 'al' differ only"),
        ({}, {"subjects": np.resize(["A B", "A_B", "C"], 96)}, "differ only"),
        ({}, {"subjects": ARRAYS["subjects"] - 1}, "subject -1 would be one person"),
        ({}, {"splits": np.resize(["train", "test"], 96)}, "subject '0' is in both train and test"),
        ({}, {"subjects": ARRAYS["subjects"] % 2}, "too few subjects"),
        ({}, {"subjects": ARRAYS["subjects"] % 5}, "too few subjects"),
    ],
)
def test_a_mistake_is_explained_and_leaves_the_workdir_free(tmp_path, fields, arrays, message):
    fields = {"data.path": save_npz(tmp_path, **arrays), "model.name": "marn"} | fields
    assert message in refusal("run", "features", tmp_path / "w", fields)
    assert not (tmp_path / "w/config.json").exists()


def test_a_workdir_refuses_another_config_or_other_data(tmp_path):
    fields = QUICK | {"data.path": save_npz(tmp_path), "model.name": "quality_pool"}
    marn("train", "features", tmp_path / "w", fields)
    message = refusal("train", "features", tmp_path / "w", fields | {"seed": 1})
    assert "seed is 0 there and 1 here; choose another --workdir" in message
    save_npz(tmp_path, synthetic_arrays(seed=1))
    assert "fingerprint" in refusal("train", "features", tmp_path / "w", fields)


def test_stages_out_of_order_say_what_to_run(tmp_path):
    fields = {"data.path": save_npz(tmp_path), "model.name": "marn"}
    assert "run `marn train` first" in refusal("evaluate", "features", tmp_path / "w", fields)
    assert "run `marn evaluate`" in refusal("report", "features", tmp_path / "w", fields)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["trian"], "did you mean 'train'"),
        (["--wrokdir=x"], "wrokdir"),
        (["--config=quikstart"], "did you mean 'quickstart'"),
        (["--config=absent.py"], "no config at absent.py"),
        (["sweep", "--config=ablate_modes", "--shard=2/2"], "--shard must be i/n"),
        (["compare", "one.mp4"], "two files"),
    ],
)
def test_a_bad_command_line(command, message):
    assert message in refusal(*command)


def test_a_broken_config_file_names_its_line(tmp_path):
    (tmp_path / "mine.py").write_text("def get_config():\n    return 1 / 0\n")
    assert "mine.py, line 2: ZeroDivisionError" in refusal(f"--config={tmp_path / 'mine.py'}")


def test_help_lists_the_commands_without_starting_jax(capsys):
    main(["--help"])
    assert "compare" in capsys.readouterr().out
    check = "import sys, marn_jax.cli.main; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, cwd=ROOT)
