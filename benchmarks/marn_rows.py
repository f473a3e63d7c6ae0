"""MARN's inference and training step, on random weights and features."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.row import RNG, Row, plain_media, same_value, torch_setups
from marn_jax.aggregators.marn import Marn
from marn_jax.devices import on_accelerator, replicate
from marn_jax.features.sampler import Sampler
from marn_jax.features.store import FeatureStore
from marn_jax.features.templates import TemplateBatch
from marn_jax.inference.trained import Aggregator
from marn_jax.training.feeding import Frames, feeds, resident
from marn_jax.training.loop import LOG_EVERY
from marn_jax.training.losses.pairs import Triplet
from marn_jax.training.optimizers import OptimizerSpec, Rates, make_optimizer
from marn_jax.training.state import TrainState
from marn_jax.training.step import Objective, take_steps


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
    features = RNG.normal(size=(384, 32, 512)).astype(np.float16)
    steps = LOG_EVERY if on_accelerator() else 1
    media = replace(plain_media(np.arange(384) // 3), lengths=np.full(384, 32))
    media = replace(media, kinds=np.full(384, "video"), splits=np.full(384, "train"))
    store = FeatureStore(features.reshape(-1, 512), media, {})
    sampler = Sampler.of(store, 0, subjects=128, templates=3, stills=0, frames=32)
    stored = Frames(store.features, {})
    batches = feeds(sampler, stored, itertools.repeat(range(steps)))
    objective = Objective(ours.module, Triplet(3.0), OptimizerSpec("adam"), sampler.people)
    rates = replicate(Rates(np.float32(0), np.float32(0), {"projection": np.float32(1)}))
    state = replicate(
        TrainState.create(ours.variables, {}, make_optimizer(objective.optimizer, rates))
    )

    def our_steps() -> float:
        """With the sampling, which the peer is spared. Every batch is all of this store."""
        stepped = take_steps(objective, [state], [next(batches)], resident(stored), rates)
        return float(jax.block_until_ready(stepped)[0][1]["loss"])

    inputs = torch.from_numpy(features).float().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0, fused=True)
    subjects = torch.arange(384, device=device) // 3
    positives = torch.stack(
        [3 * subjects + (torch.arange(384, device=device) + i) % 3 for i in (1, 2)], 1
    )

    def peer_step(setup: Callable[[], Any]) -> Any:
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
        return loss

    def peer(setup: Callable[[], Any]) -> float:
        return [peer_step(setup) for _ in range(steps)].pop().item()

    contenders = {"marn-jax": our_steps}
    contenders |= {f"PyTorch, {p}": partial(peer, setup) for p, setup in setups.items()}
    title, frames = f"MARN training step on the paper's batch (K={modes}, D=512)", steps * 384 * 32
    return Row(title, "frames", frames, contenders, 6 * frames * ours.parameter_count, same_value)


def _marns(modes: int, device: str) -> tuple[Aggregator, Any]:
    from benchmarks.torch_networks import TorchMarn

    module = Marn(modes, start="random")
    example = TemplateBatch.of(np.zeros((1, 1, 512), np.float32), np.ones(1, int))
    variables = jax.device_get(jax.jit(module.init)(jax.random.key(0), example))
    return Aggregator("marn", module, variables, 512), TorchMarn(variables["params"]).to(device)
