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
from marn_jax.embedders.weight_files import read_tensors, require_tensors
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
    """The tensors without their wrapper's prefix, such as "model.net.", or a training head."""
    tensors = read_tensors(path)
    for family, (_, _, unit) in _FAMILIES.items():
        if found := next(
            filter(None, (re.match(rf"((?:\w+\.)*?){unit}\.", key) for key in tensors)), None
        ):
            return family, {
                key.removeprefix(found[1]): value
                for key, value in tensors.items()
                if not key.endswith("num_batches_tracked")
                and not re.match(r"(\w+\.)*?(head|fc8)\.", key)
            }
    raise InputError(
        f"{path} is not an InsightFace, AdaFace, CVLface or VGG-Face network; export it to ONNX"
    )


def _layer_name(family: str, backbone: Backbone, ours: str) -> str:
    found = re.fullmatch(r"stage(\d)_unit(\d+)_(\w+)", ours)
    if not found:
        return _ADAFACE_ENDS[ours] if family == "adaface" else ours
    stage, unit, layer = int(found[1]), int(found[2]), found[3]
    if family == "adaface":
        return f"body.{sum(backbone.module().units[:stage]) + unit}.{_ADAFACE_UNIT[layer]}"
    return f"layer{stage + 1}.{unit}.{_INSIGHTFACE_UNIT.get(layer, layer)}"
