"""Embedding, and training an embedder. Weights are random, except SFace's."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.row import RNG, Row, plain_media, same_direction, same_value, torch_setups
from marn_jax.embedders.backbone import Backbone
from marn_jax.embedders.embedder import Embedder, load_embedder
from marn_jax.embedders.preprocessing import PRESETS
from marn_jax.kernels.convolution import resolve_precision


def sface() -> Row:
    from benchmarks import peers
    from marn_jax.embedders.published import SFACE

    crops, path = _smooth_crops(128, 112), SFACE.locate()
    embedders = {
        "marn-jax": load_embedder("sface").embed,
        "ONNX Runtime": peers.onnx_runtime(path, tuned=False),
        "ONNX Runtime, tuned": peers.onnx_runtime(path, tuned=True),
        "OpenVINO, float32": peers.open_vino(path, "f32"),
    }
    if resolve_precision("auto") == "bfloat16":
        embedders["OpenVINO, bfloat16"] = peers.open_vino(path, "bf16")
    return Row(
        "Embed with SFace",
        "frames",
        128,
        {n: partial(e, crops) for n, e in embedders.items()},
        128 * 1.15e9,
    )


def resnet(name: str) -> Row:
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks import torch_networks as networks
    from marn_jax.embedders.peer_weights import import_weights

    torch, device, setups = torch_setups()
    if name == "sphere64":
        net = networks.randomised(networks.sphere_net((3, 8, 16, 3)))
        backbone = Backbone(
            name, 1, 512, PRESETS["sphereface"], networks.sphere_variables(net, (3, 8, 16, 3))
        )
    else:
        net = networks.randomised(networks.InsightFaceNet((3, 4, 14, 3)))
        with tempfile.TemporaryDirectory() as folder:
            torch.save(net.state_dict(), Path(folder, "weights.pt"))
            backbone = import_weights(Path(folder, "weights.pt"), PRESETS["insightface"])
    count, batch = (32, 16) if device == "cpu" else (4096, 256)
    crops = _smooth_crops(count, backbone.preprocessing.width)
    with FlopCounterMode(display=False) as counter:
        net(torch.zeros(1, 3, *crops.shape[1:3]))

    def peer(model: Any, setup: Callable[[], Any]) -> np.ndarray:
        rules, results = backbone.preprocessing, []
        with torch.no_grad(), setup():
            for block in torch.from_numpy(crops).split(batch):
                pixels = (block.to(device).float() - rules.offset) / rules.scale
                results.append(
                    model(
                        (pixels.flip(-1) if rules.colours == "BGR" else pixels).permute(0, 3, 1, 2)
                    )
                )
        return torch.cat(results).float().cpu().numpy()

    ours = Embedder.of_backbone(backbone, {"precision": resolve_precision("auto")})
    net = net.to(device, memory_format=torch.channels_last)
    contenders = {"marn-jax": partial(ours.embed, crops)}
    contenders |= {
        f"PyTorch, {precision}": partial(peer, net, setup) for precision, setup in setups.items()
    }
    if device == "cpu":
        frozen = torch.compile(copy.deepcopy(net), dynamic=False, options={"freezing": True})
        contenders["PyTorch, compiled and frozen"] = partial(peer, frozen, setups["float32"])
    return Row(
        f"Embed with {name}",
        "frames",
        count,
        contenders,
        count * counter.get_total_flops(),
        partial(same_direction, least=0.995),
        3,
    )


def embedder_step() -> Row:
    from benchmarks import torch_networks as networks
    from marn_jax.settings import BackboneSettings
    from marn_jax.training.embedding import EmbedderTraining
    from marn_jax.training.stills import Stills

    torch, device, setups = torch_setups()
    batch, units = 8 if device == "cpu" else 256, (3, 8, 16, 3)
    net, crops, labels = (
        networks.randomised(networks.sphere_net(units)),
        _smooth_crops(batch, 96),
        np.arange(batch),
    )
    net[-1].weight.data.fill_(1)
    backbone = replace(
        Backbone.new("sphere64", 1, 512), variables=networks.sphere_variables(net, units)
    )
    subjects = np.arange(1024) // 2
    media = replace(plain_media(subjects), splits=np.where(subjects < 256, "train", "validation"))
    settings = BackboneSettings(batch=batch, learning_rate=0)
    training = EmbedderTraining(
        backbone, Stills(media, crops.__getitem__), settings, resolve_precision("auto")
    )
    state = training.start()

    def our_step() -> float:
        stepped = training.advance([state], [(crops, labels)], range(1, 2))
        return float(jax.block_until_ready(stepped)[0][1]["loss"])

    net = net.train().to(device, memory_format=torch.channels_last)
    head = torch.tensor(
        np.array(state.params["loss"]["classes"]), device=device, requires_grad=True
    )
    optimizer = torch.optim.SGD([*net.parameters(), head], 0, momentum=0.9, weight_decay=5e-4)
    targets, functional = torch.from_numpy(labels).to(device), torch.nn.functional

    def peer(setup: Callable[[], Any]) -> float:
        with setup():
            embeddings = net(
                ((torch.from_numpy(crops).to(device) - 127.5) / 128).permute(0, 3, 1, 2)
            )
        cosines = functional.normalize(embeddings.float()) @ functional.normalize(head).T
        loss = functional.cross_entropy(
            64 * (cosines - 0.35 * functional.one_hot(targets, 256)), targets
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    contenders = {"marn-jax": our_step} | {
        f"PyTorch, {p}": partial(peer, setup) for p, setup in setups.items()
    }
    return Row(
        "SphereNet-64 training step (CosFace)",
        "images",
        batch,
        contenders,
        check=same_value,
        turns=3,
    )


def _smooth_crops(count: int, width: int) -> np.ndarray:
    return RNG.integers(0, 256, (count, 14, width // 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)
