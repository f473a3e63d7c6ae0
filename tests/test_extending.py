"""A researcher's own method, loss, cue, score and dataset, from a config file."""

import json
import re
import shlex
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import marn_jax
from marn_jax import InputError
from marn_jax.aggregators import contract, registry
from marn_jax.cli.main import main
from marn_jax.training.losses.registry import LOSSES
from tests.support import (
    QUICK,
    logged,
    marn,
    noise_tree,
    picture_fields,
    refusal,
    save_npz,
    synthetic_arrays,
)
from tests.test_manual import blocks

DATA, CONFIG, COMMANDS, LOADING, CUE, DATASET = (code for _, code in blocks("docs/extending.md"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    from marn_jax.faces.cues import CROP_CUES

    monkeypatch.chdir(tmp_path)
    tables = [(table, dict(table)) for table in (registry.AGGREGATORS, LOSSES, CROP_CUES)]
    yield
    for table, before in tables:
        table.clear()
        table.update(before)


def test_the_manuals_transformer_trains_resumes_is_compared_and_is_exported():
    exec(DATA, {})
    Path("mine.py").write_text(CONFIG)
    for command in COMMANDS.splitlines():
        main(shlex.split(command)[1:])
    methods = json.loads(Path("runs/tiny/results.json").read_text())["methods"]
    rank1 = {name: each["protocols"]["clip_to_clip"]["rank1"] for name, each in methods.items()}
    assert rank1["tiny_transformer"] > max(rank1["marn"], rank1["avg_pool"]) + 0.1  # By its cue.
    assert logged("runs/tiny", "threshold")[50] != -5

    marn("train", "mine.py", "direct", {"train.steps": 50, "baselines": ""})
    for name in ("metrics.jsonl", "aggregator.safetensors"):
        assert Path("direct", name).read_bytes() == Path("runs/tiny", name).read_bytes()

    # The reported scores are the method's own, and the export gives them without the config.
    Path("mine.py").unlink()
    del registry.AGGREGATORS["tiny_transformer"]
    with pytest.raises(InputError, match="trust_code"):
        marn_jax.load_aggregator("tiny-export")
    exec(LOADING, names := {})
    aggregator, data = names["aggregator"], names["data"]
    assert aggregator.variables["batch_stats"]["BatchNorm_0"]["mean"] > 2  # Of log heights.
    pair = np.genfromtxt("runs/tiny/scores/clip_to_clip.pairs.csv", delimiter=",", names=True)[0]
    clips, heights = (
        [
            np.split(data[key], data["lengths"].cumsum())[int(pair[side])]
            for side in ("first", "second")
        ]
        for key in ("features", "frame_face_height")
    )
    a, b = (
        v / np.linalg.norm(v) for v in aggregator.aggregate(clips, extras={"face_height": heights})
    )
    assert pair["score"] == pytest.approx(-np.abs(a - b).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "fields", "message"),
    [
        (
            '= ("face_height",)',
            '= ("yaw",)',
            {},
            "needs the extra 'yaw' for every frame, and cued.npz has face_height",
        ),
        ('= ("face_height",)', "= ()", {}, "add `extras = ('face_height',)`"),
        ('= ("face_height",)', '= ("face_height")', {}, "add a comma"),
        ("nn.gelu(x)", "nn.gelu(x @ x)", {}, "mine.py, line 28: TypeError"),
        (".sum(axis=-1)", "", {}, "the score of TinyTransformer must have the shape"),
        ("self, first, second", "self, first", {}, "score must take (self, first, second)"),
        ("misses + alarms,", "logits,", {}, "a dict of scalars; its value has the shape"),
        (": threshold}", ": logits}", {}, "its threshold has the shape"),
        (", mask=batch.mask[:, None, None]", "", {}, "change with the padding"),
        ("", "", {"train.lr": 1}, "did you mean 'train.learning_rate'"),
        ("", "", {"train.loss_options.sharp": 1}, "did you mean 'train.loss_options.sharpness'"),
        ("", "", {"train.group_rates.encodr": 1}, "did you mean 'encoder'"),
        ("", "", {"model.dtype": "int8"}, "unknown model.dtype"),
    ],
)
def test_a_mistake_is_one_line_and_claims_no_workdir(old, new, fields, message):
    exec(DATA, {})
    Path("mine.py").write_text(CONFIG.replace(old, new))
    assert message in refusal("train", "mine.py", "w", fields | {"baselines": ""})
    assert not Path("w/config.json").exists()


def test_a_layer_that_starts_at_zero_does_not_hide_a_missing_mask():
    exec(DATA, {})
    silent = CONFIG.replace("nn.Dense(1)", "contract.zero_dense(1, 'logit')")
    Path("mine.py").write_text(silent.replace(", mask=batch.mask[:, None, None]", ""))
    assert "change with the padding" in refusal("train", "mine.py", "w", {"baselines": ""})


def test_a_distance_trains_with_the_manuals_remedy_and_is_blamed_without():
    exec(DATA, {})
    fields = {"baselines": "", "train.steps": 2}
    for name, norm in (("plain", "jnp.linalg.norm({}"), ("safe", "optax.safe_norm({}, 1e-6")):
        config = re.sub(r"jnp.abs\((.*)\)\.sum\(", norm.format(r"\1") + ", ", CONFIG)
        Path(f"{name}.py").write_text(f"import optax\n{config}")
    assert "norm or logarithm of 0" in refusal("train", "plain.py", "plain", fields)
    marn("train", "safe.py", "safe", fields)
    assert np.isfinite(logged("safe")[2])


def test_a_start_that_is_kept_is_labelled_in_every_table_and_in_the_export(capsys):
    fields = QUICK | {"data.path": save_npz(Path(), synthetic_arrays()), "baselines": "avg_pool"}
    marn("run", "features", "w", fields | {"model.name": "nan", "train.steps": 0})
    assert "nan (step 0)" in (printed := capsys.readouterr().out)
    assert "avg_pool (step" not in printed
    assert "NAN (step 0)" in Path("w/report/tables.tex").read_text()
    assert "weights of step 0" in Path("w/report/report.md").read_text()
    main(["export", "--workdir=w", "out"])
    assert "weights of step 0" in capsys.readouterr().out


class Plain(nn.Module):
    """Knows nothing of this package, and shows what training gave it."""

    sizes: tuple = (3,)
    activation: object = nn.relu
    param_dtype: object = jnp.float32

    @nn.compact
    def __call__(self, batch):
        seen = self.variable("batch_stats", "seen", jnp.zeros, (2,), jnp.int32)
        noise = self.variable("batch_stats", "noise", jnp.zeros, (16,))
        if batch.training and not self.is_initializing():
            noise.value = noise.value.at[seen.value.sum()].set(
                jax.random.uniform(self.make_rng("dropout"))
            )
            seen.value = seen.value.at[int(batch.is_video)].add(1)
        self.sow("debugging", "mask", batch.mask)
        gain = self.param("gain", nn.initializers.ones, batch.features.shape[-1:], self.param_dtype)
        return gain * batch.features.sum(axis=1)


def pull(batch, power=1.0):
    return -jnp.mean(batch.scores, where=batch.positives) * power


def test_a_plain_module_and_a_function_train_with_new_keys_and_untouched_statistics(monkeypatch):
    from marn_jax.training.aggregation import AggregatorTraining

    marn_jax.register_aggregator("plain", Plain)
    marn_jax.register_loss("pull", pull)
    scores = iter(range(99))  # The last step is the best.
    monkeypatch.setattr(AggregatorTraining, "validate", lambda *_: {"validation": next(scores)})
    fields = QUICK | {"data.path": save_npz(Path()), "model.name": "plain", "baselines": ""}
    fields |= {"train.loss": "pull", "train.loss_options.power": 2, "train.learning_rate": 0.05}
    fields |= {"model.param_dtype": "bfloat16", "model.sizes": "4,5"}
    noises = []
    for seed in (0, 1):
        marn("train", "features", f"w{seed}", fields | {"seed": seed})
        saved = marn_jax.load_aggregator(f"w{seed}")
        assert saved.variables["batch_stats"]["seen"].tolist() == [8, 8]
        noises += saved.variables["batch_stats"]["noise"].tolist()
    assert len(set(noises)) == 32
    gain = saved.variables["params"]["gain"]
    assert gain.dtype == jnp.bfloat16
    assert np.ptp(np.float32(gain)) > 0.1
    assert saved.options == {"sizes": [4, 5], "param_dtype": "bfloat16"}

    assert "loss_options" in refusal(
        "train", "features", "w0", fields | {"train.loss_options.power": 3}
    )
    marn_jax.register_loss("pull", lambda batch, power=1.0: 2 * pull(batch, power))
    assert "pull loss's code" in refusal("train", "features", "w0", fields)


class Centred(contract.AggregatorModule):
    def fit(self, batch):
        return {"mean": batch.features.mean(axis=(0, 1), where=batch.mask[..., None])}

    def __call__(self, batch):
        centred = batch.features - self.get_variable("constants", "mean", 0)
        return contract.weighted_sum(contract.uniform_weights(batch), centred, batch)


def test_a_method_that_is_only_fitted_learns_from_the_training_people_alone():
    marn_jax.register_aggregator("centred", Centred)
    arrays = synthetic_arrays()
    splits = np.repeat(["train", "validation", "test"], 32)
    arrays["features"] += np.where(splits == "train", 50, -50).repeat(arrays["lengths"])[:, None]
    fields = {"data.path": save_npz(Path(), arrays, splits=splits), "model.name": "centred"}
    marn("train", "features", "w", fields | {"baselines": "", "train.steps": 0})
    np.testing.assert_allclose(
        marn_jax.load_aggregator("w").variables["constants"]["mean"], 50, atol=3
    )


class ByBrightness(contract.AggregatorModule):
    extras = ("brightness", "face_height")

    def __call__(self, batch):
        return jnp.stack([batch.total(batch.extras[name]) for name in self.extras], axis=1)

    def score(self, first, second):
        return first[:, None, 0] * second[:, 1]


def test_the_manuals_cue_and_dataset_reach_a_method_and_an_edited_cue_is_computed_again():
    root = noise_tree(Path("faces"), name="{person}-{take}.pgm")
    marn_jax.register_aggregator("by_brightness", ByBrightness)
    fields = picture_fields(Path()) | {"data.name": "mugshots", "data.path": root}
    fields |= {"model.name": "by_brightness"}
    exec(DATASET, {"marn_jax": marn_jax})
    assert "needs the extra 'brightness'" in refusal("evaluate", "folder", "w", fields)
    found = []
    for cue in (CUE, CUE.replace("crop.mean()", "crop.mean() / 2")):
        exec(cue + DATASET, {"marn_jax": marn_jax})
        marn("evaluate", "folder", "w", fields)
        found.append(
            np.genfromtxt("w/scores/still_to_still.pairs.csv", delimiter=",", names=True)["score"]
        )
    np.testing.assert_allclose(found[0], 2 * found[1], rtol=1e-6)
    marn("embed", "folder", "w", fields, "--out=out.npz")
    with np.load("out.npz") as out:
        assert out["names"][1] == "p0-1.pgm"
        assert out["frame_face_height"].tolist() == [4] * 12
        # The embedder is a thumbnail, whose mean is the crop's.
        brightness = 127.5 + 127.5 * np.float32(out["features"]).mean(axis=1)
        np.testing.assert_allclose(out["frame_brightness"], brightness / 2, atol=0.1)
        assert found[1][0] == pytest.approx(4 * out["frame_brightness"][1])
