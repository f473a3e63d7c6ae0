"""The default is never clearly worse than the average, and takes the memory that its job needs."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.few_people import made_up
from marn_jax import InputError, load_aggregator
from marn_jax.aggregators.registry import build_module
from marn_jax.features.media import Media
from marn_jax.features.store import FeatureStore
from marn_jax.settings import TrainSettings
from marn_jax.training import aggregation
from tests.support import logged, save_npz, scored


@pytest.mark.parametrize(
    ("noise", "least_lead"), [("even", -0.02), ("uneven", -0.02), ("junk", 0.1)]
)
def test_the_default_keeps_the_average_unless_it_beats_it(tmp_path, noise, least_lead):
    """`python -m benchmarks.few_people` has the whole grid."""
    arrays = made_up(445, 32, noise, seed=0)
    splits = np.array(["train", "validation", "test"])[
        np.searchsorted([36, 45], arrays["subjects"], "right")
    ]
    fields = {"data.path": save_npz(tmp_path, arrays, splits=splits), "train.steps": 50}
    methods = scored(tmp_path / "w", fields)["methods"]
    *averages, ours = (each["protocols"]["clip_to_clip"]["rank1"] for each in methods.values())
    assert ours - max(averages) >= least_lead
    if average := methods["marn_plus"]["runs"][0].get("fallback"):
        assert methods["marn_plus"]["protocols"] == methods[average]["protocols"]
        clips = arrays["features"][:3]
        own, plain = (load_aggregator(tmp_path / "w" / at) for at in ("", f"baselines/{average}"))
        np.testing.assert_array_equal(own.aggregate(clips), plain.aggregate(clips))
    assert bool(average) == (noise == "even") or noise == "uneven"


def test_a_tie_keeps_the_earlier_step(tmp_path):
    arrays = made_up(45, 32, "even", seed=0)
    arrays["features"] += (
        100
        * np.eye(45, 32)[arrays["subjects"] % 32, None]
        * (-1) ** (arrays["subjects"] // 32)[:, None, None]
    )
    fields = {"data.path": save_npz(tmp_path, arrays), "model.name": "projected_mean"}
    scored(tmp_path, fields | {"train.steps": 2, "train.validate_every": 1, "baselines": ""})
    assert logged(tmp_path, "validation") == {0: 1, 1: 1, 2: 1}
    assert load_aggregator(tmp_path).about["step"] == 0


def wide_training(**settings):
    """1,200 people with three clips of 32 frames of 2,048 values, which take no memory."""
    names = np.arange(3600).astype(str)
    splits, kinds = np.where(np.arange(3600) < 3300, "train", "validation"), np.full(3600, "video")
    media = Media(
        names, np.full(3600, 32), (np.arange(3600) // 3).astype(str), kinds, names, splits
    )
    features = np.broadcast_to(np.float32(1), (3600 * 32, 2048))
    store = FeatureStore(features, media, {"dataset": {"name": ""}, "embedder": {}})
    module = build_module("marn_plus", {})
    return aggregation.AggregatorTraining(
        "marn_plus", module, store, replace(TrainSettings(), **settings)
    )


def test_the_first_fit_takes_many_people_but_few_values(monkeypatch):
    def stop(sampler, *_):
        raise StopIteration(sampler)

    monkeypatch.setattr(aggregation, "feeds", stop)
    with pytest.raises(StopIteration) as stopped:
        wide_training().start()
    assert stopped.value.value.batch_subjects == 1024
    assert stopped.value.value.batch_frames * 2048 * 4 <= 64 * 2**20


def test_a_batch_past_the_limit_is_refused():
    with pytest.raises(InputError, match="the limit is 268,435,456 a device"):
        wide_training(templates=64)
