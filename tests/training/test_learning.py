"""Training gets better at what it should, and stops safely when it cannot."""

import jax
import numpy as np
import pytest

from marn_jax import load_aggregator
from marn_jax.training.aggregation import AggregatorTraining
from tests.support import QUICK, ROOT, as_arrays, logged, marn, refusal, save_npz


def rank1(results):
    return {
        name: each["protocols"]["clip_to_still"]["rank1"]
        for name, each in results["methods"].items()
    }


def test_only_context_can_see_through_duplicates_of_a_good_looking_frame(tmp_path):
    """Ten of sixteen frames copy one frame of a stranger, which alone looks like any other."""
    rng, templates = np.random.default_rng(0), []
    for subject, centre in enumerate(rng.normal(size=(1200, 8))):
        templates.append((centre[None], subject, "still"))
        frames, start = centre + 0.4 * rng.normal(size=(16, 8)), rng.integers(7)
        frames[start : start + 10] = rng.normal(size=8) + 0.4 * rng.normal(size=8)
        templates.append((frames, subject, "video"))
    fields = {
        "data.path": save_npz(tmp_path, as_arrays(templates)),
        "model.name": "marn",
        "model.modes": 1,
        "model.hidden": 32,
        "baselines": "quality_pool",
        "train.steps": 400,
        "train.checkpoint_every": 400,
        "train.subjects": 48,
        "train.templates": 1,
        "train.learning_rate": 0.01,
    }
    marn("train", "features", tmp_path / "w", fields)
    found = rank1(marn("evaluate", None, tmp_path / "w", {}))
    assert found["marn"] > found["quality_pool"] + 0.2


@pytest.mark.parametrize("loss", ["triplet", "contrastive", "classification"])
def test_every_loss_falls_and_the_best_validated_step_is_kept(tmp_path, loss):
    fields = QUICK | {
        "data.path": save_npz(tmp_path),
        "model.name": "quality_pool",
        "baselines": "",
        "train.loss": loss,
    }
    marn(
        "train",
        "features",
        tmp_path,
        fields | {"train.steps": 60, "train.checkpoint_every": 60, "train.learning_rate": 0.02},
    )
    losses, scores = list(logged(tmp_path).values()), logged(tmp_path, "validation")
    assert np.mean(losses[-4:]) < np.mean(losses[:4])
    kept = load_aggregator(tmp_path).about
    assert (
        kept["validation"]
        == pytest.approx(max(scores.values()))
        == pytest.approx(scores[kept["step"]])
    )
    assert any((tmp_path / "tensorboard").iterdir())


def test_closed_set_classifiers_learn_their_people(tmp_path):
    fields = {
        "data.path": save_npz(tmp_path),
        "data.closed_set": True,
        "model.name": "attentive_pool",
        "baselines": "majority_vote",
    }
    results = marn(
        "run", "features", tmp_path, fields | {"train.steps": 100, "train.learning_rate": 0.02}
    )
    found = {name: each["protocols"]["classification"] for name, each in results["methods"].items()}
    assert min(each["shot_accuracy"] for each in found.values()) > 0.3  # Chance is 1 in 24.
    assert found["majority_vote"]["shot_accuracy"] > found["majority_vote"]["image_accuracy"] > 0.2


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    advance = AggregatorTraining.advance

    def poisoned(self, states, batches, steps):
        if 6 in steps:
            states = jax.tree.map(lambda x: x * np.nan if x.ndim > 1 else x, states)
        return advance(self, states, batches, steps)

    monkeypatch.setattr(AggregatorTraining, "advance", poisoned)
    fields = QUICK | {
        "data.path": save_npz(tmp_path),
        "model.name": "quality_pool",
        "baselines": "",
    }
    assert "finite by step 8" in refusal("train", "features", tmp_path, fields)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir() if path.name.isdigit()] == [
        "4"
    ]
    assert not (tmp_path / "aggregator.json").exists()


def test_a_collapsed_model_is_reported(tmp_path):
    path = save_npz(tmp_path)
    path = save_npz(tmp_path, features=np.load(path)["features"] + 1000)
    results = marn(
        "evaluate",
        "features",
        tmp_path,
        {"data.path": path, "model.name": "avg_pool", "baselines": ""},
    )
    assert results["methods"]["avg_pool"]["runs"][0]["collapsed"]
    assert "collapsed" in results["notes"][0]


def test_a_correction_fitted_on_few_people_does_no_harm(tmp_path):
    arrays = dict(np.load(ROOT / "datasets/quickstart.npz"))
    trained = arrays["splits"] == "train"
    spare = trained & ~np.isin(arrays["subjects"], np.unique(arrays["subjects"][trained])[:30])
    path = save_npz(tmp_path, arrays, splits=np.where(spare, "test", arrays["splits"]))
    results = marn("run", "features", tmp_path / "w", {"data.path": path, "train.steps": 0})
    found = {n: m["protocols"]["clip_to_still"]["rank1"] for n, m in results["methods"].items()}
    assert found["marn_plus"] >= found["avg_pool"]
