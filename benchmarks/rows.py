"""The work that is timed. Weights and features are random, except SFace's and the detectors'."""

import copy
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.marn import Marn
from marn_jax.aggregators.trained import Aggregator, load_aggregator
from marn_jax.devices import replicate
from marn_jax.embedders.backbone import Backbone
from marn_jax.embedders.convolution import resolve_precision
from marn_jax.embedders.embedder import Embedder, load_embedder
from marn_jax.embedders.preprocessing import PRESETS
from marn_jax.errors import InputError
from marn_jax.features.media import Media
from marn_jax.features.sampler import Draw
from marn_jax.features.templates import TemplateBatch
from marn_jax.training.step import Objective, direction_of, place, train_step

RNG = np.random.default_rng(0)


def same_direction(ours: np.ndarray, theirs: np.ndarray, name: str, least: float = 0.999) -> None:
    cosines = np.vecdot(ours, theirs) / np.linalg.norm([ours, theirs], axis=-1).prod(axis=0)
    assert cosines.min() > least, f"{name} disagrees: cosine {cosines.min()}"


def same_value(ours: np.ndarray, theirs: np.ndarray, name: str) -> None:
    np.testing.assert_allclose(theirs, ours, rtol=0.01, err_msg=name)


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    items: int
    contenders: dict[str, Callable[[], Any]]  # Ours first.
    flops: float = 0  # Of the direct computation, which Winograd's can exceed the ceiling by.
    check: Callable[[np.ndarray, np.ndarray, str], None] = same_direction
    turns: int = 5


def torch_setups() -> tuple[Any, str, dict[str, Callable[[], Any]]]:
    """PyTorch, its device, and a context for each precision that is fast on this machine."""
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("this PyTorch has no CUDA")
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    precisions = dict.fromkeys(("float32", resolve_precision("auto")))
    return (
        torch,
        device,
        {p: partial(torch.autocast, device, torch.bfloat16, p == "bfloat16") for p in precisions},
    )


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
        traced = torch.jit.trace(
            copy.deepcopy(net), torch.zeros(batch, 3, *crops.shape[1:3]), check_trace=False
        )
        contenders["PyTorch, frozen for oneDNN"] = partial(
            peer, torch.jit.optimize_for_inference(traced), setups["float32"]
        )
    return Row(
        f"Embed with {name}",
        "frames",
        count,
        contenders,
        count * counter.get_total_flops(),
        partial(same_direction, least=0.995),
        3,
    )


def aggregate() -> Row:
    torch, device, setups = torch_setups()
    ours, model = _marns(4, device)
    clips = [
        RNG.normal(size=(n, 512)).astype(np.float32)
        for n in RNG.integers(16, 300, 96 if device == "cpu" else 2000)
    ]

    def peer(batch: int, setup: Callable[[], Any]) -> np.ndarray:
        order, results = np.argsort([len(clip) for clip in clips]), []
        with torch.no_grad(), setup():
            for start in range(0, len(clips), batch):
                block = [torch.from_numpy(clips[i]) for i in order[start : start + batch]]
                lengths = torch.tensor([len(clip) for clip in block]) if batch > 1 else None
                results.append(
                    model(torch.nn.utils.rnn.pad_sequence(block, True).to(device), lengths)
                )
        return torch.cat(results).float().cpu().numpy()[np.argsort(order)]

    contenders = {"marn-jax": partial(ours.aggregate, clips)}
    for precision, setup in setups.items():
        contenders[f"PyTorch packed, {precision}"] = partial(
            peer, 32 if device == "cpu" else 256, setup
        )
        if device == "cpu":
            contenders[f"PyTorch one by one, {precision}"] = partial(peer, 1, setup)
    frames = sum(map(len, clips))
    return Row(
        "Aggregate clips of 16 to 300 frames (MARN, K=4, D=512)",
        "frames",
        frames,
        contenders,
        2 * frames * ours.parameter_count,
        turns=3,
    )


def marn_step(modes: int) -> Row:
    torch, device, setups = torch_setups()
    ours, model = _marns(modes, device)
    features = RNG.normal(size=(384, 32, 512)).astype(np.float32)
    draw = place(
        Draw(
            [TemplateBatch.of(features, np.full(384, 32))],
            [np.arange(384).reshape(128, 3)],
            np.arange(128),
        )
    )
    learner = replicate(
        {"variables": ours.variables, "optimizer": direction_of("adam").init(ours.variables)}
    )
    objective, rates = Objective(ours.module, "triplet", "adam", 3.0, 0), np.zeros(2, np.float32)

    def our_step() -> float:
        return float(jax.block_until_ready(train_step(objective, learner, draw, rates))[1]["loss"])

    inputs, optimizer = (
        torch.from_numpy(features).to(device),
        torch.optim.Adam(model.parameters(), 0),
    )
    subjects = torch.arange(384, device=device) // 3
    positives = torch.stack(
        [3 * subjects + (torch.arange(384, device=device) + i) % 3 for i in (1, 2)], 1
    )

    def peer(setup: Callable[[], Any]) -> float:
        with setup():
            vectors = model(inputs)
        squares = (vectors**2).sum(dim=1)
        distances = squares[:, None] + squares - 2 * vectors @ vectors.T
        excess = (distances.gather(1, positives)[..., None] - distances[:, None] + 3).relu()
        excess = excess * (subjects[:, None] != subjects)[:, None]
        loss = excess.sum() / (excess > 0).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    contenders = {"marn-jax": our_step} | {
        f"PyTorch, {p}": partial(peer, setup) for p, setup in setups.items()
    }
    title = f"MARN training step on the paper's batch (K={modes}, D=512)"
    return Row(
        title, "frames", 384 * 32, contenders, 6 * 384 * 32 * ours.parameter_count, same_value, 3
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
    media = replace(_media(subjects), splits=np.where(subjects < 256, "train", "validation"))
    settings = BackboneSettings(batch=batch, learning_rate=0)
    training = EmbedderTraining(
        backbone, Stills(media, crops.__getitem__), settings, resolve_precision("auto")
    )
    learner = training.start()

    def our_step() -> float:
        return float(jax.block_until_ready(training.step(learner, (crops, labels), 1))[1]["loss"])

    net = net.train().to(device, memory_format=torch.channels_last)
    head = torch.tensor(np.array(learner["head"]["classes"]), device=device, requires_grad=True)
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


def pairs() -> Row:
    from sklearn.metrics import roc_curve

    from marn_jax.evaluation.scoring import FARS, verify
    from marn_jax.features.protocols import Templates, Verification

    enrolled, probes, count = 3531, 19593, 15_658_489  # IJB-C's.
    subjects = np.arange(enrolled + probes) % enrolled
    vectors = RNG.normal(size=(enrolled, 512))[subjects] + 2 * RNG.normal(size=(len(subjects), 512))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    table = np.stack(
        [np.sort(RNG.integers(enrolled, size=count)), RNG.integers(enrolled, len(subjects), count)],
        1,
    ).astype(np.int32)
    same = subjects[table[:, 0]] == subjects[table[:, 1]]
    protocol, media = (
        Verification(Templates.of(range(len(subjects)), True), table, same),
        _media(subjects),
    )

    def ours() -> list[float]:
        found = verify(protocol, media, vectors).metrics()
        return [found[name] for name in FARS]

    def peer() -> list[float]:
        blocks = np.array_split(table, count // 1000)  # Blocks that stay in cache suit it best.
        far, tar, _ = roc_curve(
            same, np.concatenate([np.vecdot(vectors[b[:, 0]], vectors[b[:, 1]]) for b in blocks])
        )
        return [tar[far <= rate].max() for rate in FARS.values()]

    contenders = {"marn-jax": ours, "NumPy and scikit-learn": peer}
    return Row(
        "Score 15.7 million pairs, TAR at FAR",
        "pairs",
        count,
        contenders,
        check=same_value,
        turns=2,
    )


def video(detector: str) -> Row:
    from benchmarks import peers
    from marn_jax import TemplateMaker
    from marn_jax.embedders.published import SFACE
    from marn_jax.faces.align import align
    from marn_jax.faces.video import read_frames

    if not os.environ.get("MARN_BENCH_VIDEO"):
        raise InputError("it needs a short video of one face in MARN_BENCH_VIDEO")
    path, mtcnn, maker = (
        Path(os.environ["MARN_BENCH_VIDEO"]),
        peers.facenet_mtcnn(),
        TemplateMaker(detector=detector),
    )

    def peer(embed: peers.Embed) -> np.ndarray:
        frames, crops = np.stack([frame for _, frame in read_frames([path])]), []
        for block in np.array_split(frames, -(-len(frames) // 16)):
            found = zip(block, mtcnn.detect(block, landmarks=True)[2], strict=True)
            crops += [
                align(frame, points[0].astype(float), (112, 112))
                for frame, points in found
                if points is not None
            ]
        return load_aggregator("sface").aggregate([embed(np.stack(crops))])[0]

    contenders = {"marn-jax": lambda: maker.template(path).vector}
    for name, tuned in (("facenet-pytorch, ONNX Runtime", False), ("the same, tuned", True)):
        contenders[name] = partial(peer, peers.onnx_runtime(SFACE.locate(), tuned))
    frames = sum(1 for _ in read_frames([path]))
    # Another detector's landmarks give a slightly different template.
    return Row(
        f"Video file to template, with {detector}",
        "frames",
        frames,
        contenders,
        check=partial(same_direction, least=0.9),
        turns=2,
    )


def _smooth_crops(count: int, width: int) -> np.ndarray:
    return RNG.integers(0, 256, (count, 14, width // 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)


def _media(subjects: np.ndarray) -> Media:
    names = np.arange(len(subjects)).astype(str)
    return Media(
        names,
        np.ones(len(names), int),
        subjects.astype(str),
        np.full(len(names), "still"),
        names,
        names,
    )


def _marns(modes: int, device: str) -> tuple[Aggregator, Any]:
    from benchmarks.torch_networks import TorchMarn

    module = Marn(modes, start="random")
    example = TemplateBatch.of(np.zeros((1, 1, 512), np.float32), np.ones(1, int))
    variables = jax.device_get(jax.jit(module.init)(jax.random.key(0), example))
    return Aggregator("marn", module, variables, 512), TorchMarn(variables["params"]).to(device)


ROWS: dict[str, Callable[[], Row]] = {
    "sface": sface,
    "sphere64": partial(resnet, "sphere64"),
    "iresnet50": partial(resnet, "iresnet50"),
    "aggregate": aggregate,
    "marn_step_1": partial(marn_step, 1),
    "marn_step_4": partial(marn_step, 4),
    "embedder_step": embedder_step,
    "pairs": pairs,
    "video_yunet": partial(video, "yunet"),
    "video_mtcnn": partial(video, "mtcnn"),
}
