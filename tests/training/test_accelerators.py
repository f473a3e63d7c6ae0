"""What can be checked of the accelerator path without one."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from marn_jax.aggregators.registry import build_module
from marn_jax.embedders.backbone import Backbone
from marn_jax.features.media import with_splits
from marn_jax.features.npz import read_npz
from marn_jax.settings import BackboneSettings, TrainSettings
from marn_jax.training.aggregation import AggregatorTraining
from marn_jax.training.embedding import EmbedderTraining
from marn_jax.training.stills import Stills, training_batches
from tests.support import save_npz


@pytest.fixture
def store(tmp_path):
    store = read_npz(save_npz(tmp_path))
    return replace(store, media=with_splits(store.media, 0))


def lowered(function, *arguments):
    return jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments).mlir_module()


@pytest.mark.parametrize("name", ["marn", "marn_plus"])
def test_an_aggregators_step_lowers_with_no_call_to_the_host(name, store):
    training = AggregatorTraining(name, build_module(name, {}), store, TrainSettings(frames=4))
    learner, batch = training.start(), next(training.batches(1))
    text = lowered(lambda *given: training.step(*given, 1), learner, batch)
    assert "dot_general" in text
    assert "callback" not in text


@pytest.mark.parametrize("network", ["sphere4", "iresnet18"])
def test_an_embedders_step_lowers_in_mixed_precision(network, store, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    backbone = Backbone.new(network, 0.05, 8)
    training = EmbedderTraining(
        backbone, Stills(store.media, None), BackboneSettings(batch=2), "bfloat16"
    )
    crops = np.zeros((2, 112, backbone.preprocessing.width, 3), np.uint8)
    text = lowered(
        lambda learner: training.step(learner, (crops, np.arange(2)), 1),
        jax.eval_shape(training.start),
    )
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    assert all("xbf16>" in line for line in convolutions)


def test_an_epoch_shows_every_picture_once_and_resumes_anywhere():
    def batches(first):
        stream = training_batches(
            lambda n: np.full((16, 16, 3), 10 * n, np.uint8),
            np.arange(12),
            np.arange(12),
            4,
            0,
            first,
        )
        return [next(stream) for _ in range(7 - first)]

    whole = batches(1)
    epochs = np.reshape([labels for _, labels in whole], (2, 12))
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(12))
    assert list(epochs[0]) != list(epochs[1])
    np.testing.assert_equal(batches(5), whole[4:])
