"""Reads InsightFace's, AdaFace's, CVLface's and VGG-Face's PyTorch weights into our networks."""

import re
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from marn_jax.embedders.backbone import Backbone
from marn_jax.embedders.networks import NETWORKS
from marn_jax.embedders.preprocessing import Preprocessing
from marn_jax.embedders.weight_files import read_checkpoint, require_tensors
from marn_jax.errors import InputError

_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "slope": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_INSIGHTFACE_UNIT = {
    "down": "conv2",
    "shortcut_down": "downsample.0",
    "shortcut_bn": "downsample.1",
}
_ADAFACE_UNIT = {
    name: f"res_layer.{i}"
    for i, name in enumerate(("bn1", "conv1", "bn2", "prelu", "conv2", "bn3"))
} | {
    "down": "res_layer.4",
    "shortcut_down": "shortcut_layer.0",
    "shortcut_bn": "shortcut_layer.1",
}
_ADAFACE_ENDS = {"conv1": "input_layer.0", "bn1": "input_layer.1", "prelu": "input_layer.2"} | {
    "bn2": "output_layer.0",
    "fc": "output_layer.3",
    "features": "output_layer.4",
}

# family: its first convolution, its last dense layer, and how its units are named
_FAMILIES = {
    "adaface": ("input_layer.0.weight", "output_layer.3.bias", r"body\.\d+"),
    "vgg": ("conv1_1.weight", "fc7.bias", r"conv\d_\d"),
    "iresnet": ("conv1.weight", "fc.bias", r"layer\d\.\d+"),
}
# A tensor among the network's own may be a layer that we lack, so only these are passed over.
_TRAINING_ONLY = re.compile(
    r"(\w+\.)*?(\w+_)?(head|fc8|classifier|logits|loss|criterion|margin|arcface)\."
    r"|.*num_batches_tracked$"
)


def import_weights(path: Path, preprocessing: Preprocessing) -> Backbone:
    """The family, depth and width are read off the tensors' names and shapes."""
    family, tensors = _network_tensors(path)
    first, last, unit = _FAMILIES[family]
    units = len({found[0] for key in tensors if (found := re.match(unit, key))})
    network = min(
        (name for name in NETWORKS if name.startswith(family)),
        key=lambda name: abs(sum(NETWORKS[name]().units) - units),
    )
    width = len(tensors[first]) / 64 if first in tensors else 1
    backbone = Backbone(
        network, width, len(tensors[last]) if last in tensors else 512, preprocessing
    )
    shapes = flatten_dict(jax.eval_shape(backbone.initialise, 0))
    keys = {path: f"{_layer_name(family, backbone, path[1])}.{_LEAVES[path[2]]}" for path in shapes}
    # PyTorch keeps a kernel's outputs first, and its inputs second.
    turns = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}
    expected = {keys[p]: tuple(s.shape[axis] for axis in turns[s.ndim]) for p, s in shapes.items()}
    require_tensors(path, tensors, expected)
    variables = {
        p: np.ascontiguousarray(
            tensors[key].transpose(np.argsort(turns[shapes[p].ndim])), np.float32
        )
        for p, key in keys.items()
    }
    return replace(backbone, variables=unflatten_dict(variables))


def _network_tensors(path: Path) -> tuple[str, dict[str, np.ndarray]]:
    """The family and tensors of the file's one network, whatever wraps it or lies beside it."""
    found = _candidates(read_checkpoint(path))
    if not found:
        raise InputError(
            f"{path} is not an InsightFace, AdaFace, CVLface or VGG-Face network; export it to ONNX"
        )
    # An optimiser may name its state after the parameters, but keeps no running statistics.
    networks = {
        prefix: (family, tensors)
        for prefix, (family, tensors) in found.items()
        if _FAMILIES[family][0] in tensors
        and (family == "vgg" or any(key.endswith("running_var") for key in tensors))
    }
    family, tensors = max((networks or found).values(), key=lambda each: len(each[1]))
    if not all(_are_equal(tensors, other) for _, other in networks.values()):
        places = " and ".join(repr(prefix[:-1] or "the top level") for prefix in networks)
        raise InputError(
            f"{path} holds {len(networks)} different networks, under {places}; "
            "save the one that you want in a file of its own"
        )
    return family, tensors


def _candidates(tensors: dict[str, np.ndarray]) -> dict[str, tuple[str, dict[str, np.ndarray]]]:
    """Each prefix before a family's units, such as "net/module.", with that family and tensors."""
    families = {
        found[1] or "": family
        for family, (_, _, unit) in _FAMILIES.items()
        for key in tensors
        if (found := re.match(rf"(.*?[./])??{unit}\.", key))
    }
    members: dict[str, dict[str, np.ndarray]] = {prefix: {} for prefix in families}
    for key, value in tensors.items():
        if prefixes := [prefix for prefix in families if key.startswith(prefix)]:
            prefix = max(prefixes, key=len)
            name = key.removeprefix(prefix)
            if "/" not in name and not _TRAINING_ONLY.match(name):
                members[prefix][name] = value
    return {prefix: (family, members[prefix]) for prefix, family in families.items()}


def _are_equal(one: dict[str, np.ndarray], other: dict[str, np.ndarray]) -> bool:
    return one is other or (
        one.keys() == other.keys() and all(np.array_equal(one[key], other[key]) for key in one)
    )


def _layer_name(family: str, backbone: Backbone, ours: str) -> str:
    found = re.fullmatch(r"stage(\d)_unit(\d+)_(\w+)", ours)
    if not found:
        return _ADAFACE_ENDS[ours] if family == "adaface" else ours
    stage, unit, layer = int(found[1]), int(found[2]), found[3]
    if family == "adaface":
        return f"body.{sum(backbone.module().units[:stage]) + unit}.{_ADAFACE_UNIT[layer]}"
    return f"layer{stage + 1}.{unit}.{_INSIGHTFACE_UNIT.get(layer, layer)}"
