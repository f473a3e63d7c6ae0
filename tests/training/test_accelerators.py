"""What can be checked of the accelerator path without one."""

import signal
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

from marn_jax.aggregators.registry import build_module
from marn_jax.embedders.backbone import Backbone
from marn_jax.features.media import with_splits
from marn_jax.features.npz import read_npz
from marn_jax.pipeline import sweeps
from marn_jax.settings import BackboneSettings, TrainSettings
from marn_jax.training import aggregation, feeding
from marn_jax.training.aggregation import AggregatorTraining
from marn_jax.training.embedding import EmbedderTraining
from marn_jax.training.stills import Stills, training_batches
from tests.support import QUICK, ROOT, logged, marn, save_npz


@pytest.fixture
def store(tmp_path):
    store = read_npz(save_npz(tmp_path))
    return replace(store, media=with_splits(store.media, 0))


def lowered(function, *arguments):
    return jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments).mlir_module()


@pytest.mark.parametrize("name", ["marn", "marn_plus"])
def test_an_aggregators_step_lowers_with_no_call_to_the_host(name, store):
    training = AggregatorTraining(name, build_module(name, {}), store, TrainSettings(frames=4))
    steps = range(1, 11)
    state, [batch] = training.start(), training.batches([steps])
    text = lowered(lambda *given: training.advance(*given, steps), [state] * 2, [batch] * 2)
    assert "dot_general" in text
    assert "callback" not in text


def test_ten_steps_send_only_their_numbers_to_the_device(store, monkeypatch):
    training = AggregatorTraining("nan", build_module("nan", {}), store, TrainSettings(frames=4))
    strides = [range(1, 11), range(11, 21)]
    batches = training.batches(strides)
    [(state, _)] = training.advance([training.start()], [next(batches)], strides[0])
    sent, send = [], jax.make_array_from_process_local_data

    def counted(sharding, array):
        sent.append(array.shape)
        return send(sharding, array)

    monkeypatch.setattr(jax, "make_array_from_process_local_data", counted)
    with jax.transfer_guard("disallow"):  # Any implicit transfer is an error.
        training.advance([state], [next(batches)], strides[1])
    assert sent == [(10,)]


def test_joined_steps_and_seeds_from_a_streamed_store_train_the_same(tmp_path, monkeypatch, capsys):
    fields = QUICK | {"data.path": save_npz(tmp_path), "baselines": "avg_pool"}
    fields |= {"model.name": "marn", "train.steps": 12, "sweep.seeds": "0,1,2"}
    marn("sweep", "features", tmp_path / "plain", fields)

    widths, advance = [], AggregatorTraining.advance

    def watched(self, states, batches, steps):
        widths.append((len(states), len(steps), batches[0].frames is not None))
        if len(widths) == 1:  # Seed 0 is stopped at step 4, so the others must catch up.
            signal.raise_signal(signal.SIGTERM)
        return advance(self, states, batches, steps)

    monkeypatch.setattr(AggregatorTraining, "advance", watched)
    monkeypatch.setattr(feeding, "_ROOM_ON_A_CPU", 0)
    for module in (aggregation, sweeps):
        monkeypatch.setattr(module, "on_accelerator", lambda: True)
    with pytest.raises(SystemExit):
        marn("sweep", "features", tmp_path / "joined", fields | {"sweep.seeds": "0"})
    marn("sweep", "features", tmp_path / "joined", fields)
    assert widths == [(1, 4, True), (2, 4, True), (3, 4, True), (3, 2, True), (3, 2, True)]
    assert "one by one" not in capsys.readouterr().err
    for seed in range(3):
        [plain], [joined] = (
            tmp_path.glob(f"{n}/cells/??????/seed{seed}") for n in ("plain", "joined")
        )
        assert logged(joined) == pytest.approx(logged(plain), rel=1e-4)


@pytest.mark.parametrize("network", ["sphere4", "iresnet18"])
def test_an_embedders_step_lowers_in_mixed_precision(network, store, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    backbone = Backbone.new(network, 0.05, 8)
    training = EmbedderTraining(
        backbone, Stills(store.media, None), BackboneSettings(batch=2), "bfloat16"
    )
    crops = np.zeros((2, 112, backbone.preprocessing.width, 3), np.uint8)
    text = lowered(
        lambda state: training.advance([state], [(crops, np.arange(2))], range(1, 2)),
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


def test_the_gpu_benchmarks_need_only_jax_flax_optax_orbax_and_pytorch():
    absent = (
        "PIL av cv2 filelock grain huggingface_hub matplotlib ml_collections onnx onnxruntime "
        "safetensors sklearn tensorboardX tensorflow_datasets tqdm"
    )
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); "
        "import benchmarks.speed, marn_jax.embedders.peer_weights, marn_jax.training.embedding"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
