"""Devices, hosts and kills, through real processes."""

import resource
import shutil
import signal
import socket
import time

import cv2
import numpy as np
import pytest

from marn_jax import load_aggregator
from marn_jax.settings import DataSettings, EmbedderSettings
from tests.support import (
    QUICK,
    arguments,
    finish,
    launch,
    logged,
    marn,
    save_npz,
    store_of,
    synthetic_arrays,
)

STEPS = 60


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    # Fourteen clips and seven stills a batch divide evenly among neither two nor eight devices.
    own = {
        "model.name": "marn",
        "model.modes": 2,
        "baselines": "",
        "train.steps": STEPS,
        "train.checkpoint_every": 5,
        "train.validate_every": 20,
    }
    return QUICK | own | {"data.path": save_npz(tmp_path_factory.mktemp("data"))}


@pytest.fixture(scope="module")
def undisturbed(fields, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("undisturbed")
    marn("run", "features", workdir, fields)
    return workdir


def assert_close(workdir, reference):
    assert logged(workdir) == pytest.approx(logged(reference), rel=1e-3)
    clips = np.split(synthetic_arrays()["features"][:40], 2)
    np.testing.assert_allclose(
        *(load_aggregator(each).aggregate(clips) for each in (workdir, reference)), atol=1e-3
    )


def wait_until(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_checkpoint(workdir):
    return lambda: any(path.name.isdigit() for path in workdir.glob("checkpoints/*"))


def two_hosts(command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"
    return [launch([*command, address, f"--host={host}/2"]) for host in range(2)]


def test_eight_devices_stop_on_sigterm_and_one_device_carries_on(fields, undisturbed, tmp_path):
    process = launch(arguments("train", "features", tmp_path, fields), devices=8)
    wait_until(has_checkpoint(tmp_path), process)
    process.send_signal(signal.SIGTERM)
    [output] = finish(process, code=130)
    assert "stopped and saved at step" in output
    marn("train", "features", tmp_path, fields)
    assert_close(tmp_path, undisturbed)


def test_two_hosts_stop_together_and_give_one_hosts_result(fields, undisturbed, tmp_path):
    command = arguments("run", "features", tmp_path, fields)
    hosts = two_hosts(command)
    wait_until(has_checkpoint(tmp_path), hosts[0])
    hosts[1].send_signal(signal.SIGTERM)
    assert all("stopped and saved" in output for output in finish(*hosts, code=130))
    # They carry on as with a store that is too large for the devices.
    (tmp_path / "streamed.py").write_text(
        "from marn_jax.configs.features import get_config\n"
        "from marn_jax.training import feeding\n"
        "feeding._ROOM_ON_A_CPU = 0\n"
    )
    command = arguments("run", tmp_path / "streamed.py", tmp_path, fields)
    leader, follower = finish(*two_hosts(command))
    assert "Rank-1" in leader
    assert "Rank-1" not in follower
    assert_close(tmp_path, undisturbed)


def test_two_hosts_prepare_embed_and_train_a_split_classifier(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for person, look in enumerate(rng.uniform(0, 200, (10, 6, 6, 3))):
        (tmp_path / f"tree/{person}").mkdir(parents=True)
        for take in range(3):
            cv2.imwrite(
                str(tmp_path / f"tree/{person}/{take}.png"),
                (look + rng.uniform(0, 55, look.shape)).astype(np.uint8),
            )
    backbone = {
        "name": "sphere4",
        "width": 0.05,
        "dimension": 8,
        "steps": 10,
        "batch": 4,
        "learning_rate": 0.001,
    }
    fields = {f"backbone.{name}": value for name, value in backbone.items()}
    fields |= {
        "data.path": tmp_path / "tree",
        "data.cropped": True,
        "data.align": False,
        "embedder.precision": "float32",
    }
    monkeypatch.setenv("MARN_BUCKET", str(tmp_path / "bucket"))
    finish(*two_hosts(arguments("embed", "folder", tmp_path / "two", fields)))
    assert {path.name for path in (tmp_path / "bucket").iterdir()} == {"prepared", "checkpoints"}
    marn("embed", "folder", tmp_path / "one", fields)
    assert logged(tmp_path / "two/embedder") == pytest.approx(
        logged(tmp_path / "one/embedder"), rel=1e-3
    )
    data = DataSettings("folder", str(tmp_path / "tree"), cropped=True, align=False)
    stores = [
        store_of(data, EmbedderSettings(str(tmp_path / name), precision="float32"))
        for name in ("one", "two")
    ]
    np.testing.assert_allclose(stores[0].features, stores[1].features, atol=0.02)


def test_kills_a_full_disk_and_a_rival_process_change_no_bit(fields, undisturbed, tmp_path):
    command = arguments("run", "features", tmp_path, fields)
    process = launch(command)
    wait_until(has_checkpoint(tmp_path), process)
    process.kill()
    finish(process, code=-signal.SIGKILL)

    # No file may grow past 6 kB: records fit, weights do not.
    limited = launch(command)
    resource.prlimit(limited.pid, resource.RLIMIT_FSIZE, (6000, 6000))
    [output] = finish(limited, code=1)
    assert output.splitlines()[-1].startswith("error: ")
    assert not (tmp_path / "aggregator.json").exists()

    finish(launch(command), launch(command))
    for name in ("aggregator.safetensors", "metrics.jsonl", "results.json", "report/results.csv"):
        assert (tmp_path / name).read_bytes() == (undisturbed / name).read_bytes(), name


def test_a_finished_run_does_nothing(fields, undisturbed, tmp_path):
    workdir = shutil.copytree(undisturbed, tmp_path / "copy")
    kept = [workdir / name for name in ("aggregator.safetensors", "metrics.jsonl", "outcomes.npz")]
    before = [path.stat().st_mtime_ns for path in kept]
    marn("run", "features", workdir, fields)
    assert [path.stat().st_mtime_ns for path in kept] == before
