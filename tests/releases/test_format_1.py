"""What release 0.1.0 stored still opens, reports and resumes. See write_format_1.py."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from marn_jax import load_aggregator, load_embedder
from marn_jax.cli.main import main
from marn_jax.errors import DamagedError
from marn_jax.features.store import StoreWriter, open_store
from marn_jax.inference.trained import Aggregator
from tests.support import logged, marn, people_tested, refusal, scored, synthetic_arrays


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MARN_CACHE", str(tmp_path / "cache"))


def ranks(workdir):
    methods = json.loads(Path(workdir, "results.json").read_text())["methods"]
    return {
        (method, protocol): found["rank1"]
        for method, each in methods.items()
        for protocol, found in each["protocols"].items()
    }


@pytest.mark.parametrize(
    "workdir", ["finished", "loaded", "loose", "sweep", "pictures", "backbone"]
)
def test_a_workdir_reports_and_is_scored_again_with_no_training(workdir, capsys, monkeypatch):
    before, weights = ranks(workdir), {p: p.read_bytes() for p in Path().rglob("*.safetensors")}
    monkeypatch.setattr(StoreWriter, "write", None)
    marn("report", None, workdir, {})
    said = capsys.readouterr().out
    assert all(f" {100 * value:.1f} [" in said for value in before.values())
    for _ in range(2):  # The second time on the upgraded record.
        assert marn("run", None, workdir, {})["counts"]
        assert ranks(workdir) == pytest.approx(before)
    assert {path: path.read_bytes() for path in weights} == weights


def test_its_workdirs_join_in_one_report():
    main(["report", "sweep", "finished", "--workdir=joint", "--config.report.resamples=100"])
    assert set(ranks("joint").values()) == {*ranks("sweep").values(), *ranks("finished").values()}


def test_a_checkpoint_carries_on_as_the_release_did():
    assert "seed is 1 there" in refusal("run", None, "stopped", {"seed": 2})
    marn("run", None, "stopped", {"train.checkpoint_every": 3})
    assert logged("stopped") == pytest.approx(logged("finished"), rel=1e-3)
    assert people_tested("stopped") == people_tested("finished")


def test_an_export_gives_the_same_vectors_and_is_kept_from_its_training_people():
    clips = np.split(synthetic_arrays()["features"][:40], 2)
    np.testing.assert_allclose(
        load_aggregator("export").aggregate(clips), np.load("vectors.npy"), atol=1e-5
    )
    fields = {"data.path": "mine.npz", "pretrained": "export"}
    assert "whom they met is not known" in refusal("run", "features", "guess", fields)
    main(["export", "--workdir=finished", "new_export"])
    ways = [{"seed": 1}, {"data.split_seed": 1}, {"pretrained": "finished"}]
    ways.append({"pretrained": "new_export", "data.path": shutil.copy("mine.npz", "renamed.npz")})
    for number, way in enumerate(ways):
        scored(f"new{number}", fields | way)
        assert people_tested(f"new{number}") == people_tested("finished")


def test_weights_gain_their_record_unless_their_code_has_changed(monkeypatch):
    monkeypatch.setattr("marn_jax.pipeline.methods.BUILT_IN", ())  # As if they were a user's.
    with monkeypatch.context() as edit:
        edit.setattr(Aggregator, "vectors", lambda _, given: np.ones((len(given), 16)))
        assert "code of quality_pool has changed" in refusal("train", None, "finished", {})
    marn("train", None, "finished", {})
    assert load_aggregator("finished").seen.train


def test_an_embedder_is_kept_from_its_training_people():
    assert load_embedder("backbone").embed(np.zeros((1, 112, 96, 3), np.uint8)).shape == (1, 4)
    fields = {"data.path": "tree", "data.cropped": True, "data.align": False}
    scored("new", fields | {"embedder.name": "backbone", "model.name": "avg_pool"}, "folder")
    assert people_tested("new") == people_tested("backbone")


def test_stores_open_unless_they_were_sealed_with_a_hole():
    folders = list(Path("cache/features").iterdir())
    assert [len(open_store(folder).features) for folder in folders] == [24, 24]
    path = folders[0] / "features.f16"
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(DamagedError):
        open_store(folders[0])


def test_its_crops_serve_only_the_files_that_they_were_first_asked_for():
    marn("evaluate", None, "pictures", {})
    other = Path(shutil.copytree("tree", "other"), "0/0.pgm")
    other.write_bytes(other.read_bytes()[:-4] + bytes(4))
    shutil.copystat("tree/0/0.pgm", other)
    assert "pretrained=" in refusal("evaluate", None, "pictures", {"data.path": "other"})
    shutil.rmtree("cache")
    assert marn("report", None, "pictures", {})
