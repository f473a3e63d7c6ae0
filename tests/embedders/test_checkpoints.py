"""Networks as training scripts save them: wrapped, and among other things."""

import collections
import copy

import jax
import numpy as np
import pytest
import torch

from benchmarks import torch_networks as peers
from marn_jax import InputError
from marn_jax.embedders.embedder import load_backbone
from marn_jax.embedders.peer_weights import _network_tensors


@pytest.fixture(scope="module")
def net():
    return peers.randomised(peers.InsightFaceNet((2, 2, 2, 2), 2, 4))


def prefixed(prefix, net):
    return {prefix + key: value for key, value in net.state_dict().items()}


def momenta(net):
    return {name: torch.zeros_like(value) for name, value in net.named_parameters()}


HEAD = {"weight": torch.ones(5, 4)}
WRAPPERS = {
    "any key": lambda net: {"epoch": 3, "net_state_dict": net.state_dict(), "fc": HEAD},
    "nested": lambda net: {"run 1": {"model": {"state_dict": prefixed("module._orig_mod.", net)}}},
    "tuple": lambda net: (HEAD, net.state_dict(), 0.99),
    "head by prefix": lambda net: prefixed("backbone.", net) | {"metric.w": HEAD["weight"]},
    "head among the layers": lambda net: net.state_dict() | {"classifier.w": HEAD["weight"]},
    "optimiser among the layers": lambda net: net.state_dict() | {"optimizer": {0: HEAD}},
    "optimiser by name": lambda net: {"momenta": momenta(net), "model": net.state_dict()},
    "optimiser by tensor": lambda net: {
        "state": collections.defaultdict(dict, dict.fromkeys(net.parameters(), HEAD)),
        "losses": collections.deque([np.float32(1), np.ones(2)]),
        "model_state_dict": net.state_dict(),
    },
    "equal copies": lambda net: {"best": net.state_dict(), "last": prefixed("module.", net)},
    "whole module": lambda net: {"model": net},
}


@pytest.mark.parametrize("wrapper", list(WRAPPERS))
def test_the_network_is_found_whatever_wraps_it(net, wrapper, tmp_path):
    torch.save(WRAPPERS[wrapper](net), tmp_path / "w.pt")
    family, found = _network_tensors(tmp_path / "w.pt")
    assert family == "iresnet"
    np.testing.assert_equal(
        found, {k: v.numpy() for k, v in net.state_dict().items() if "num_batches" not in k}
    )


def test_two_networks_are_refused_by_name(net, tmp_path):
    ema = copy.deepcopy(net)
    ema.state_dict()["fc.bias"].add_(0.01)
    for content, places in (
        ({"model": net.state_dict(), "ema": {"shadow": ema}}, "'model' and 'ema/shadow'"),
        (net.state_dict() | prefixed("ema.", ema), "'the top level' and 'ema'"),
    ):
        torch.save(content, tmp_path / "w.pt")
        with pytest.raises(InputError, match=f"w.pt holds 2 different networks, under {places}"):
            load_backbone(tmp_path / "w.pt", "insightface")


def test_the_reported_wrapper_equals_its_twin(reported):
    wrapped, plain = (
        jax.tree.leaves(load_backbone(reported / name, "insightface").variables)
        for name in ("wrapped.pt", "wrapped.plain.pt")
    )
    np.testing.assert_equal(wrapped, plain)
