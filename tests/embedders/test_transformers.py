"""Transformers as PyTorch exports them, and which tensors count as feature maps."""

import jax
import numpy as np
import onnxruntime
import pytest
import torch
from onnx.helper import make_node
from torch import nn

from marn_jax import InputError
from marn_jax.embedders.inner import inner_extras
from marn_jax.embedders.onnx_graph import import_graph
from tests.support import onnx_model

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
IMAGES = np.random.default_rng(0).normal(size=(3, 32, 32, 3)).astype(np.float32)


class Block(nn.Module):
    """Four heads of four channels: as a map, each tensor of rank 4 would pass for a small one."""

    def __init__(self, talking_heads):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48)
        self.mix = nn.Conv2d(4, 4, 1) if talking_heads else nn.Identity()
        self.mlp = nn.Sequential(nn.Linear(16, 16), nn.GELU())

    def forward(self, x, mask=0):
        q, k, v = self.qkv(self.norm(x)).reshape(x.shape[0], -1, 3, 4, 4).permute(2, 0, 3, 1, 4)
        weights = self.mix((q @ k.transpose(2, 3) / 2 + mask).softmax(-1))
        return x + self.mlp((weights @ v).transpose(1, 2).flatten(2))


class Vit(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.block = nn.Conv2d(3, 16, 16, 16), Block(talking_heads=True)
        self.token = nn.Parameter(torch.randn(1, 1, 16))

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(x.shape[0], -1, -1), tokens], 1)
        return nn.functional.normalize(self.block(tokens)[:, 0])


class Hybrid(nn.Module):
    """A convolutional stem, attention in shifted windows, then merged patches."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.SiLU())
        self.second = nn.Sequential(nn.Conv2d(6, 16, 3, 2, 1), nn.ReLU())
        self.block = Block(talking_heads=False)

    def forward(self, x):
        x = self.second(self.first(x)).permute(0, 2, 3, 1).roll((-1, -1), (1, 2))
        windows = x.reshape(-1, 4, 2, 4, 2, 16).transpose(2, 3).reshape(-1, 4, 16)
        places = torch.arange(windows.shape[1]).repeat(4, 1)
        mask = torch.where(places == places.T, -100.0, 0.0)
        x = self.block(windows, mask).reshape(-1, 4, 4, 2, 2, 16).transpose(2, 3)
        left, right = x.reshape(-1, 8, 8, 16)[:, ::2, ::2].chunk(2, -1)
        return nn.functional.adaptive_avg_pool1d(
            (left * right).flatten(1, 2).transpose(1, 2), 1
        ).squeeze(-1)


def exported(kind, opset, path):
    """The network and its graph's moments, once the graph has matched ONNX Runtime."""
    torch.manual_seed(0)
    net, inputs = kind().eval(), IMAGES.transpose(0, 3, 1, 2)
    options = {"opset_version": opset, "input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(net, torch.tensor(inputs[:1]), path, dynamo=False, **options)
    session, graph = onnxruntime.InferenceSession(path), import_graph(path, "float32")
    found, stages = jax.jit(graph.forward)(graph.weights, IMAGES)
    expected = [session.run(None, {"x": image[None]})[0][0] for image in inputs]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    return net, stages


def test_a_vit_matches_onnx_runtime_and_has_no_extras(tmp_path):
    _, stages = exported(Vit, 9, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="feature maps of two sizes"):
        inner_extras(stages)


def test_a_hybrid_matches_onnx_runtime_with_extras_from_its_convolutions(tmp_path):
    net, stages = exported(Hybrid, 20, tmp_path / "m.onnx")
    first = net.first(torch.tensor(IMAGES).permute(0, 3, 1, 2))
    for found, maps in zip(stages, (first, net.second(first)), strict=True):
        expected = torch.stack([maps.mean((2, 3)), maps.std((2, 3), correction=0)], 1)
        np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


def test_maps_are_followed_through_the_turns_of_a_keras_export(tmp_path):
    nodes, kernel = [], np.eye(3, dtype=np.float32)[..., None, None]
    for source, target in (("x", "t"), ("t", "y")):
        nodes += [
            make_node("Transpose", [source], [f"{target}1"], perm=[0, 3, 1, 2]),
            make_node("Conv", [f"{target}1", "w"], [f"{target}2"], strides=[2, 2]),
            make_node("Transpose", [f"{target}2"], [f"{target}3"], perm=[0, 2, 3, 1]),
            make_node("Relu", [f"{target}3"], [target]),
        ]
    path = onnx_model(tmp_path / "m.onnx", nodes, {"w": kernel}, ("n", 32, 32, 3))
    graph = import_graph(path, "float32")
    _, stages = jax.jit(graph.forward)(graph.weights, IMAGES)
    for found, step in zip(stages, (2, 4), strict=True):
        expected = IMAGES[:, ::step, ::step].clip(0).mean(axis=(1, 2))
        np.testing.assert_allclose(found[:, 0], expected, atol=1e-5)
