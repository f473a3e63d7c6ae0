"""Our Flax networks and weight import against independent PyTorch implementations."""

import json
import os
import pickle

import jax
import numpy as np
import pytest
import safetensors.torch
import torch

from benchmarks import torch_networks as peers
from marn_jax import InputError, load_embedder
from marn_jax.embedders.backbone import Backbone
from marn_jax.embedders.preprocessing import PRESETS
from marn_jax.embedders.weight_files import read_tensors
from marn_jax.kernels.convolution import convolve, lower_kernel
from tests.support import unit

CROPS = np.random.default_rng(0).integers(0, 256, (2, 112, 112, 3), np.uint8)


def pixels(crops, bgr=False, scale=127.5):
    return torch.tensor(
        (crops[..., :: -1 if bgr else 1].transpose(0, 3, 1, 2) - 127.5) / scale
    ).float()


def assert_same(embedder, crops, expected):
    found, expected = embedder.embed(crops), expected.detach().numpy()
    assert np.vecdot(unit(found), unit(expected)).min() >= 0.9999
    # A shared offset would flatter the cosine, so the crops' difference must agree too.
    np.testing.assert_allclose(
        found[0] - found[1],
        expected[0] - expected[1],
        atol=1e-3 * np.abs(expected[0] - expected[1]).max(),
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("peer", "form"),
    [
        ("insightface", "pt"),
        ("insightface", "onnx"),
        ("adaface", "ckpt"),
        ("adaface", "onnx"),
        ("cvlface", "safetensors"),
    ],
)
def test_peers_weights_give_their_outputs(peer, form, tmp_path):
    kind = peers.InsightFaceNet if peer == "insightface" else peers.AdaFaceNet
    net, inputs, path = (
        peers.randomised(kind((2, 2, 2, 2), 8, 24)),
        pixels(CROPS, peer == "adaface"),
        tmp_path / f"w.{form}",
    )
    if form == "onnx":
        torch.onnx.export(net, inputs[:1], path, dynamo=False)
    elif form == "pt":
        torch.save(net.state_dict(), path, _use_new_zipfile_serialization=False)
    elif form == "ckpt":
        state = {f"model.{key}": value for key, value in net.state_dict().items()}
        torch.save(
            {"state_dict": state | {"head.kernel": torch.ones(3)}, "callbacks": os.getcwd}, path
        )
    else:
        safetensors.torch.save_file(
            {f"model.net.{k}": v for k, v in net.state_dict().items()}, path
        )
    outputs = net(inputs)
    assert_same(
        load_embedder(path, peer, "float32"),
        CROPS,
        outputs if peer == "insightface" else outputs[0] * outputs[1],
    )


def test_vgg_face_with_preprocessing_from_a_file(tmp_path):
    net, crops = peers.randomised(peers.vgg_face(4, 16, 64)), CROPS[:, :64, :64]
    torch.save(net.state_dict(), tmp_path / "vgg.pth")
    preset = {"colours": "RGB", "offset": 127.5, "scale": 1, "height": 64, "width": 64}
    (tmp_path / "vgg.json").write_text(json.dumps(preset))
    assert_same(
        load_embedder(tmp_path / "vgg.pth", str(tmp_path / "vgg.json"), "float32"),
        crops,
        net(pixels(crops, scale=1)),
    )


def test_sphere_net_matches_pytorch_and_survives_saving(tmp_path):
    net, crops = peers.randomised(peers.sphere_net((0, 1, 2, 0), 16, 24)), CROPS[:, :, :96]
    Backbone(
        "sphere10", 0.25, 24, PRESETS["sphereface"], peers.sphere_variables(net, (0, 1, 2, 0))
    ).save(tmp_path)
    assert_same(load_embedder(tmp_path, precision="float32"), crops, net(pixels(crops, True, 128)))


def test_the_papers_network_has_its_parameters():
    shapes = jax.eval_shape(Backbone.new("sphere64", 1, 512).initialise, 0)["params"]
    assert (
        sum(leaf.size for leaf in jax.tree.leaves(shapes)) == 48_186_816 + 512
    )  # And the last norm's offset.


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.03)])
def test_winograd_equals_direct_convolution(precision, tolerance):
    rng = np.random.default_rng(0)
    images, kernel = (
        rng.normal(size=(2, 7, 6, 64)).astype("f"),
        rng.normal(size=(3, 3, 64, 80)).astype("f") / 24,
    )
    lowered = lower_kernel(kernel, True, precision)
    assert lowered.ndim == 3
    expected = torch.nn.functional.conv2d(
        torch.tensor(images).permute(0, 3, 1, 2),
        torch.tensor(kernel).permute(3, 2, 0, 1),
        padding=1,
    )
    found = jax.jit(lambda x, k: convolve(x, k, precision=precision))(images, lowered)
    np.testing.assert_allclose(found, expected.permute(0, 2, 3, 1), atol=tolerance)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda state: state.pop("layer2.1.bn2.running_var"),
            "lacks tensor layer2.1.bn2.running_var",
        ),
        (
            lambda state: state.update({"layer1.0.se.weight": torch.ones(2)}),
            "unexpected tensor layer1.0.se.weight",
        ),
        (
            lambda state: state.update({"prelu.weight": torch.ones(2)}),
            r"prelu.weight has shape \(2,\)",
        ),
    ],
)
def test_a_wrong_tensor_is_named(change, message, tmp_path):
    state = peers.InsightFaceNet((2, 2, 2, 2), 8, 24).state_dict()
    change(state)
    torch.save(state, tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        load_embedder(tmp_path / "w.pt", "insightface")


@pytest.mark.parametrize("zipped", [True, False])
def test_pytorch_files_give_their_tensors_and_run_nothing(tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    whole = torch.arange(24.0).reshape(4, 6)
    tensors = {"view": whole[1:, ::2].T, "half": whole.half(), "brain": whole.bfloat16()}
    torch.save(tensors | {"trap": Trap()}, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    found = read_tensors(tmp_path / "w.pt")
    assert {k: v.astype(float).tolist() for k, v in found.items()} == {
        k: v.tolist() for k, v in tensors.items()
    }
    (tmp_path / "bare.pt").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=r"bare\.pt"):
        read_tensors(tmp_path / "bare.pt")
    assert not (tmp_path / "ran").exists()
