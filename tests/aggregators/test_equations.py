"""Each method against its paper's equations, written again in float64."""

import jax
import numpy as np
import pytest
import torch

from marn_jax.aggregators.classifier import count_votes
from marn_jax.aggregators.registry import build_module
from marn_jax.aggregators.trained import Aggregator
from marn_jax.features.templates import Template, pad_templates
from marn_jax.training.losses import triplet_loss
from tests.aggregators.test_contract import SIZE, batch_of, disturbed, frames, run
from tests.support import unit


def torch_lstm(parameters, mode, inputs):
    """PyTorch's own LSTM, on one mode's slice of our kernels."""
    layers, directions = len(parameters) // 2, len(parameters["kernel0"])
    hidden = parameters["kernel0"].shape[-1] // 4
    weights = {}
    for layer in range(layers):
        for direction, suffix in enumerate(("", "_reverse")[:directions]):
            kernel, bias = (
                parameters[f"{name}{layer}"][direction, mode] for name in ("kernel", "bias")
            )
            parts = {
                "weight_ih": kernel[:-hidden].T,
                "weight_hh": kernel[-hidden:].T,
                "bias_ih": bias[0],
                "bias_hh": 0 * bias[0],
            }
            weights |= {f"{name}_l{layer}{suffix}": value for name, value in parts.items()}
    lstm = torch.nn.LSTM(SIZE, hidden, layers, bidirectional=directions == 2, dtype=torch.float64)
    return torch.func.functional_call(lstm, weights, inputs)


def reference_marn(parameters, videos):
    videos = [torch.nn.functional.normalize(torch.tensor(video).double()) for video in videos]
    modes, pooled = len(parameters["head"]), []
    for k, projection in enumerate(parameters["projection"]["kernel"].chunk(modes, dim=1)):
        states = torch.cat(
            [torch_lstm(parameters["lstm"], k, video * SIZE**0.5)[0] for video in videos]
        )
        weights = torch.softmax(states @ parameters["head"][k], dim=0)
        pooled.append((weights * (torch.cat(videos) @ projection)).sum(dim=0))
    return torch.cat(pooled)


def as_torch(parameters):
    return jax.tree.map(
        lambda leaf: torch.tensor(np.asarray(leaf, float), requires_grad=True), parameters
    )


def test_marn_outputs_loss_and_gradients_match_pytorch():
    model = disturbed("marn")
    videos = [
        [frames(n, seed) for n in lengths]
        for seed, lengths in enumerate([(8,), (3, 4), (1,), (5,), (6,), (2,)])
    ]
    batch = batch_of([Template(parts) for parts in videos], 8)

    def loss(parameters):
        vectors = model.module.apply({"params": parameters}, batch).vectors
        return triplet_loss(vectors.reshape(3, 2, -1), np.arange(6).reshape(3, 2), 0.3)[0], vectors

    (value, vectors), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        model.variables["params"]
    )

    parameters = as_torch(model.variables["params"])
    r = [reference_marn(parameters, parts) for parts in videos]
    terms = [
        ((r[a] - r[a ^ 1]) ** 2).sum() - ((r[a] - r[n]) ** 2).sum() + 0.3
        for a in range(6)
        for n in range(6)
        if n // 2 != a // 2
    ]
    hard = torch.stack([term for term in terms if term > 0])
    assert 0 < len(hard) < len(terms)
    hard.mean().backward()
    np.testing.assert_allclose(vectors, torch.stack(r).detach(), atol=1e-5)
    np.testing.assert_allclose(value, hard.mean().item(), rtol=1e-5)
    jax.tree.map(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs.grad, atol=2e-6, rtol=1e-3),
        gradients,
        parameters,
    )


@pytest.mark.parametrize("name", ["lstm", "lstm1", "bilstm"])
def test_lstm_baselines_give_pytorchs_last_state(name):
    model, clip = disturbed(name), frames(6)
    parameters = as_torch(model.variables["params"]["lstm"])
    _, (last, _) = torch_lstm(parameters, 0, torch.tensor(unit(clip) * SIZE**0.5).double())
    expected = last[-len(parameters["kernel0"]) :].flatten().detach()
    np.testing.assert_allclose(model.aggregate([clip])[0], unit(expected.numpy()), atol=1e-5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=0)


def dense(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def quality_pool(p, f):
    return (
        softmax(dense(p["head"], np.maximum(dense(p["hidden"], unit(f) * SIZE**0.5), 0))) * unit(f)
    ).sum(0)


def attentive_pool(p, f):
    return dense(p["projection"], (f.T @ softmax(dense(p["rows"], f))).max(axis=1))


def nan(p, f):
    first = softmax(unit(f) @ p["query"]) @ unit(f)
    return softmax(unit(f) @ np.tanh(dense(p["transfer"], first))) @ unit(f)


def multicolumn(p, f):
    a = 1 / (1 + np.exp(-dense(p["visual"], f)[:, 0]))
    joined = np.hstack([f, np.tile(a @ f / a.sum(), (len(f), 1))])
    return (a / (1 + np.exp(-dense(p["content"], joined)[:, 0]))) @ f


def proxy_fusion(p, f):
    proxies, parts = p["proxies"][1], []
    relevance = (unit(dense(p["relevance"], f)) @ unit(dense(p["relevance"], proxies)).T).sum(0)
    for j in np.argsort(-relevance)[:4]:
        x = np.concatenate([f.mean(0), f.var(0), proxies[j]])
        for layer in range(3):
            x = (np.maximum(x, 0.01 * x) if layer else x) @ p[f"kernel{layer}"][j] + p[
                f"bias{layer}"
            ][j, 0]
        parts.append(softmax(f @ x) @ unit(f))
    return np.concatenate(parts)


@pytest.mark.parametrize(
    "reference", [quality_pool, attentive_pool, nan, multicolumn, proxy_fusion]
)
def test_method_matches_its_equations(reference):
    model, clips = disturbed(reference.__name__), [frames(7), frames(4)]
    expected = [unit(reference(model.variables["params"], clip.astype(float))) for clip in clips]
    np.testing.assert_allclose(model.aggregate(clips), expected, atol=2e-5)


def test_marn_averages_stills_after_its_projection():
    model = disturbed("marn")
    projected = unit(frames(3)).mean(0) @ model.variables["params"]["projection"]["kernel"]
    np.testing.assert_allclose(model.aggregate([frames(3)], "still")[0], unit(projected), atol=1e-5)


@pytest.mark.parametrize(("normalize", "parts"), [("output", 1), ("modes", 4)])
def test_marns_other_normalisations(normalize, parts):
    module, batch = (
        build_module("marn", {"normalize": normalize}),
        batch_of([Template([frames(5)])], 8),
    )
    vector = run(module, disturbed("marn").variables, batch).vectors
    np.testing.assert_allclose(np.linalg.norm(vector.reshape(parts, -1), axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("layout", ["parallel", "stack"])
def test_matched_sizes_are_within_five_percent(layout):
    def count(**options):
        module = build_module("marn", options | {"layout": layout})
        shapes = jax.eval_shape(module.init, jax.random.key(0), pad_templates([], (1, 1, 512)))
        return Aggregator("marn", module, shapes, 512).parameter_count

    assert count(modes=8) > 1.5 * count(modes=4)
    assert [count(modes=k, match_modes=4) for k in (1, 8)] == pytest.approx(
        [count(modes=4)] * 2, rel=0.05
    )


def test_votes_decide_and_probability_settles_a_draw():
    assert count_votes(np.array([[0.1, 0], [0.1, 0], [0, 9]])).argmax() == 0
    assert count_votes(np.array([[0.1, 0], [0, 9]])).argmax() == 1
