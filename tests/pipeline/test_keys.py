"""A stale result cannot be read, and nothing is made again that need not be."""

import errno
import json
import shutil
import sys

import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from PIL import Image

from marn_jax import InputError, load_aggregator
from marn_jax.aggregators.registry import AGGREGATORS
from marn_jax.datasets.base import FaceDataset
from marn_jax.features.store import StoreWriter
from marn_jax.training.checkpoints import open_checkpoints
from tests.support import (
    QUICK,
    marn,
    noise_tree,
    onnx_model,
    picture_fields,
    refusal,
    save_npz,
    scored,
    synthetic_arrays,
)

POOLED = QUICK | {"model.name": "quality_pool", "baselines": ""}
MINE = """
import flax.linen as nn
from marn_jax import register_aggregator
from marn_jax.aggregators import contract
from marn_jax.configs import features

POWER = 1


class Mine(contract.AggregatorModule):
    @nn.compact
    def __call__(self, batch):
        import my_helpers

        logits = my_helpers.scaled(nn.Dense(1)(batch.features)[..., 0]) ** POWER
        weights = contract.softmax_over_frames(logits, batch)
        return contract.Pooled(contract.weighted_sum(weights, batch.features, batch), weights)


def get_config():
    register_aggregator("mine", Mine)
    config = features.get_config()
    config.model.name = "mine"
    config.baselines = ()
    return config
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MARN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("marn_jax.digests._SETTLED_NANOSECONDS", 0)  # So hashes are remembered.


def genuine_scores(workdir):
    with np.load(workdir / "outcomes.npz") as outcomes:
        return outcomes["0/genuine"].tolist()


def zero_a_block(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = bytes(64)
    path.write_bytes(content)


def forbid_decoding_and_embedding(monkeypatch):
    monkeypatch.setattr(FaceDataset, "crops", None)
    monkeypatch.setattr(StoreWriter, "write", None)


def test_an_edit_to_a_method_or_its_helpers_is_refused_and_one_beside_it_is_not(
    tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(AGGREGATORS, "mine", AGGREGATORS["nan"])
    config, fields = tmp_path / "mine.py", QUICK | {"data.path": save_npz(tmp_path)}

    def write(source=MINE, factor="2"):
        config.write_text(source)
        (tmp_path / "my_helpers.py").write_text(f"def scaled(x):\n    return {factor} * x\n")
        sys.modules.pop("my_helpers", None)

    write()
    first = scored(tmp_path / "w", fields, config)
    write(MINE.replace("batch):", "batch):  # Why.").replace("= ()", "= ()\n    config.seed = 0"))
    assert scored(tmp_path / "w", fields, config) == first
    for edit in (
        [MINE.replace("= 1", "= 3")],
        [MINE.replace("(logits,", "(-logits,")],
        [MINE, "20"],
    ):
        write(*edit)
        for command in ("run", "report"):
            assert "mine's code" in refusal(command, config, tmp_path / "w", fields)
    with pytest.raises(InputError, match="code of mine has changed"):
        load_aggregator(tmp_path / "w")


def test_pretrained_decides_the_method_and_is_known_by_its_weights(tmp_path):
    data = {"data.path": save_npz(tmp_path)}
    trained = scored(tmp_path / "source", POOLED | data)["methods"]["quality_pool"]
    fields = data | {"pretrained": tmp_path / "source"}
    methods = scored(tmp_path / "w", fields)["methods"]
    assert list(methods) == ["avg_pool", "avg_pool_raw", "quality_pool"]
    assert methods["quality_pool"]["protocols"] == trained["protocols"]
    assert "drop one of the two" in refusal(
        "run", "features", tmp_path / "x", fields | {"model.name": "nan"}
    )
    assert "cannot change" in refusal(
        "run", "features", tmp_path / "x", fields | {"model.hidden": 3}
    )

    shutil.move(tmp_path / "source", tmp_path / "moved")
    assert marn("evaluate", None, tmp_path / "w", {})["methods"] == methods
    assert scored(tmp_path / "w", data | {"pretrained": tmp_path / "moved"})["methods"] == methods
    marn("train", "features", tmp_path / "source", POOLED | data | {"seed": 1})
    assert "pretrained weights' hash" in refusal("run", "features", tmp_path / "w", fields)


def test_model_fields_leave_the_baselines_alone(tmp_path):
    fields = POOLED | {"data.path": save_npz(tmp_path), "train.steps": 0}
    marn(
        "train",
        "features",
        tmp_path,
        fields | {"model.name": "lstm1", "model.hidden": 3, "baselines": "quality_pool"},
    )
    options = [
        load_aggregator(each).options for each in (tmp_path, tmp_path / "baselines/quality_pool")
    ]
    assert [each["hidden"] for each in options] == [3, AGGREGATORS["quality_pool"].hidden]


def test_breakdowns_test_people_and_the_checkpoint_interval_may_change(tmp_path):
    arrays = synthetic_arrays()
    arrays["splits"] = np.where(arrays["subjects"] < 18, "train", "test")
    fields = POOLED | {"data.path": save_npz(tmp_path, arrays, by_x=np.arange(96) % 2)}
    scored(tmp_path / "w", fields)
    arrays["features"][-1] += 1
    save_npz(tmp_path, arrays, by_y=np.arange(96) % 2)
    before = genuine_scores(tmp_path / "w")
    scored(tmp_path / "w", fields | {"train.checkpoint_every": 7})
    assert genuine_scores(tmp_path / "w") != before
    assert np.load(tmp_path / "w/outcomes.npz")["0/columns"].tolist() == ["y"]
    assert "run `marn evaluate`" in refusal(
        "report", None, tmp_path / "w", {"evaluate.split": "validation"}
    )


def test_damaged_parts_of_a_workdir_are_made_again_or_refused(tmp_path):
    fields, workdir = POOLED | {"data.path": save_npz(tmp_path)}, tmp_path / "w"
    whole = scored(workdir, fields)
    for name in ("aggregator.safetensors", "aggregator.json", "outcomes.npz", "evaluation.json"):
        for damage in (zero_a_block, lambda path: path.unlink()):
            damage(workdir / name)
            zero_a_block(workdir / "metrics.jsonl")
            assert scored(workdir, fields) == whole, name
    marn("train", "features", tmp_path / "other", fields | {"data.split_seed": 1})
    for path in tmp_path.glob("other/aggregator.*"):
        shutil.copy(path, workdir)
    assert scored(workdir, fields) == whole
    (workdir / "aggregator.json").unlink()
    zero_a_block(workdir / "checkpoints/8/state/_METADATA")
    assert "delete it to start afresh" in refusal("train", "features", workdir, fields)
    (workdir / "config.json").unlink()
    assert "no config.json" in refusal("train", "features", workdir, fields | {"seed": 1})


def test_a_checkpoint_with_a_zeroed_block_is_refused(tmp_path):
    state = {"weights": jnp.array(np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32))}
    with open_checkpoints(tmp_path) as checkpoints:
        checkpoints.save(1, state)
    zero_a_block(max(tmp_path.glob("**/d/*"), key=lambda path: path.stat().st_size))
    with open_checkpoints(tmp_path) as checkpoints, pytest.raises(InputError, match="not those"):
        checkpoints.restore(state)


def test_files_are_known_by_content(tmp_path, monkeypatch):
    fields, found = picture_fields(tmp_path), []
    for seed, name in ((0, "a"), (1, "b"), (2, "a")):  # Another folder; then an edit in place.
        scored(
            tmp_path / f"w{seed}",
            fields | {"data.path": noise_tree(tmp_path / name, seed=seed)},
            "folder",
        )
        found.append(genuine_scores(tmp_path / f"w{seed}"))
    assert found[0] != found[1] != found[2] != found[0]
    assert "fingerprint" in refusal(
        "run", "folder", tmp_path / "w1", fields | {"data.path": tmp_path / "a"}
    )

    forbid_decoding_and_embedding(monkeypatch)
    copy = shutil.copytree(tmp_path / "b", tmp_path / "copy", copy_function=shutil.copy)
    scored(tmp_path / "w1", fields | {"data.path": copy}, "folder")
    assert genuine_scores(tmp_path / "w1") == found[1]


def test_an_edited_breakdown_cell_is_scored_again_and_nothing_decoded(tmp_path, monkeypatch):
    files = sorted(noise_tree(tmp_path).glob("p*/*.pgm"))
    text = "path,subject,light\n" + "".join(f"{f},{f.parent.name},dim\n" for f in files)
    fields = picture_fields(tmp_path) | {"data.path": tmp_path / "m.csv"}
    for last in ("dim", "bright"):
        (tmp_path / "m.csv").write_text(text.removesuffix("dim\n") + last)
        scored(tmp_path / "w", fields, "folder")
        assert np.load(tmp_path / "w/outcomes.npz")["0/columns/0"][-1] == last
        forbid_decoding_and_embedding(monkeypatch)


def test_a_workdir_moves_between_precisions_unless_one_is_asked_for(tmp_path, monkeypatch):
    def on_a_device_with(automatic):
        chosen = lambda asked: automatic if asked == "auto" else asked  # noqa: E731
        monkeypatch.setattr("marn_jax.embedders.embedder.resolve_precision", chosen)

    fields = picture_fields(tmp_path) | {"data.path": noise_tree(tmp_path / "tree")}
    on_a_device_with("bfloat16")
    before = scored(tmp_path / "w", fields, "folder")
    on_a_device_with("float32")
    forbid_decoding_and_embedding(monkeypatch)
    assert scored(tmp_path / "w", fields, "folder") == before
    assert before["embedder"]["precision"] == "bfloat16"
    assert "precision" in refusal(
        "run", "folder", tmp_path / "w", fields | {"embedder.precision": "float32"}
    )


def test_external_weights_are_part_of_the_key(tmp_path):
    fields = picture_fields(tmp_path) | {"data.path": noise_tree(tmp_path / "tree")}
    nodes = list(onnx.load(fields["embedder.name"]).graph.node)
    nodes[-1].output[0] = "flat"
    nodes.append(onnx.helper.make_node("MatMul", ["flat", "w"], ["y"]))
    weights = np.random.default_rng(0).normal(size=(2, 48, 8)).astype(np.float32)
    path = onnx_model(fields["embedder.name"], nodes, {"w": weights[0]})
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="thumbnail.onnx.data")
    scored(tmp_path / "first", fields, "folder")
    (tmp_path / "thumbnail.onnx.data").write_bytes(weights[1].tobytes())
    assert "embedder.external" in refusal("run", "folder", tmp_path / "first", fields)
    scored(tmp_path / "second", fields, "folder")
    assert genuine_scores(tmp_path / "second") != genuine_scores(tmp_path / "first")


@pytest.mark.parametrize("trouble", ["absent", "I/O error", "one bad reading"])
def test_a_passing_failure_is_not_kept(tmp_path, monkeypatch, trouble):
    fields = picture_fields(tmp_path) | {"data.path": noise_tree(tmp_path / "tree")}
    path, calls, real = tmp_path / "tree/p1/1.pgm", [], Image.open

    def failing(given):
        calls.append(given)
        if given == path and (trouble == "I/O error" or calls.count(path) == 1):
            raise OSError(errno.EIO, "Input/output error") if "I/O" in trouble else OSError("cut")
        return real(given)

    if trouble == "absent":
        path.rename(tmp_path / "away")
        path.symlink_to(tmp_path / "mount")
        assert scored(tmp_path / "w", fields, "folder")["counts"]["still_to_still"]["unreadable"]
        (tmp_path / "away").rename(tmp_path / "mount")
    else:
        monkeypatch.setattr(Image, "open", failing)
    if trouble == "I/O error":
        assert "p1/1.pgm" in refusal("run", "folder", tmp_path / "w", fields)
        monkeypatch.setattr(Image, "open", real)
    assert not scored(tmp_path / "w", fields, "folder")["counts"]["still_to_still"]["unreadable"]


def test_damaged_parts_of_the_cache_are_made_again(tmp_path):
    fields = picture_fields(tmp_path) | {"data.path": noise_tree(tmp_path / "tree")}
    marn("embed", "folder", tmp_path, fields)
    [features] = tmp_path.glob("cache/features/*/features.f16")
    whole, parts = features.read_bytes(), tmp_path.glob("cache/[fp]*/**/[!.]*.*")
    for part in [path for path in parts if path.is_file()]:
        for damaged in (None, bytes(part.stat().st_size)):
            part.write_bytes(damaged) if damaged else part.unlink()
            if "prepared" in part.parts:
                features.unlink()
            marn("embed", "folder", tmp_path, fields)
            assert features.read_bytes() == whole, part
            if not part.exists():
                break


def test_further_datasets_follow_the_data_section_unless_told_otherwise(tmp_path):
    fields = picture_fields(tmp_path) | {"data.pattern": "{take}_{subject}.pgm"}
    fields["data.path"] = noise_tree(tmp_path / "own", name="{take}_{person}.pgm")
    also = noise_tree(tmp_path / "also", 5, 1, "{take}_{person}.pgm")
    fields |= {"evaluate.also": f"folder={also}", "train.data.pattern": "{subject}-{take}.pgm"}
    fields["train.data"] = f"folder={noise_tree(tmp_path / 'train', 6, 2, 'x{person}-{take}.pgm')}"
    results = scored(tmp_path / "w", fields, "folder")
    assert [each["subjects"] for each in results["counts"].values()] == [4, 5]
    assert all(each["preprocessing"]["cropped"] for each in results["datasets"])
    assert json.loads((tmp_path / "w/config.json").read_text())["config"]["train"]["data"][
        "pattern"
    ]
    assert marn("evaluate", None, tmp_path / "w", {}) == results
