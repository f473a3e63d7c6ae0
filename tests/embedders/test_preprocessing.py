"""Presets, and the identities that they are part of."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch

from benchmarks import torch_networks as peers
from marn_jax import InputError, load_embedder
from marn_jax.embedders.embedder import load_backbone
from marn_jax.embedders.preprocessing import PRESETS, preset_named


def from_file(folder, **fields):
    (folder / "p.json").write_text(json.dumps({"colours": "BGR", "offset": 0, "scale": 1} | fields))
    return preset_named(str(folder / "p.json"), folder)


def test_three_values_are_in_the_networks_colour_order(tmp_path):
    rules = from_file(tmp_path, offset=[1, 2, 3], scale=[1, 2, 4])
    assert rules.apply(np.array([[103, 52, 11]], np.uint8)).tolist() == [[10, 25, 25]]


def test_single_values_keep_their_place_in_cache_keys(tmp_path):
    stored = '{"colours": "BGR", "offset": 127.5, "scale": 128.0, "height": 112, "width": 96}'
    for rules in (
        PRESETS["sphereface"],
        from_file(tmp_path, offset=127.5, scale=128, width=96),
        from_file(tmp_path, offset=[127.5] * 3, scale="128", width=96),
    ):
        assert json.dumps(asdict(rules)) == json.dumps(rules.to_json()) == stored


@pytest.mark.parametrize(
    "fields", [{"offset": [1, 2]}, {"offset": [1, 2, "red"]}, {"scale": [1, 0, 1]}, {"height": 0}]
)
def test_a_bad_preset_is_named(fields, tmp_path):
    with pytest.raises(InputError, match=rf"p\.json .*\(.*{next(iter(fields))}.* must"):
        from_file(tmp_path, **fields)


def test_vgg_face_takes_its_means_and_keeps_them_when_saved(tmp_path):
    net = peers.randomised(peers.vgg_face(4, 8))
    torch.save(net.state_dict() | {"fc8.weight": torch.ones(5, 8)}, tmp_path / "vgg.pth")
    load_backbone(tmp_path / "vgg.pth", "vggface").save(tmp_path)
    embedder = load_embedder(tmp_path, precision="float32")
    crops = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    means = [129.186279296875, 104.76238250732422, 93.59396362304688]  # As Oxford publishes them.
    expected = net(torch.tensor(crops - means).float().permute(0, 3, 1, 2)).detach().numpy()
    np.testing.assert_allclose(embedder.embed(crops), expected, atol=1e-4 * abs(expected).max())
    assert json.loads(json.dumps(embedder.identity)) == embedder.identity
