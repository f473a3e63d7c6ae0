"""Each method against its paper's equations, written again in float64."""

import itertools
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
import scipy
import torch
from sklearn.linear_model import Ridge

from marn_jax.aggregators.registry import build_module
from marn_jax.features.extras import ExtraType
from marn_jax.features.templates import Template, pad_templates
from marn_jax.inference.classifier import count_votes
from marn_jax.inference.trained import Aggregator
from marn_jax.training.losses.pairs import Triplet
from tests.aggregators.test_contract import (
    SIZE,
    TEMPLATES,
    batch_of,
    disturbed,
    extras_of,
    frames,
    run,
)
from tests.support import loss_batch, unit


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
        given = loss_batch(vectors.reshape(3, 2, -1), np.arange(6).reshape(3, 2))
        return Triplet(0.3)(given)[0], vectors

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
            x = x @ p[f"kernel{layer}"][j] + p[f"bias{layer}"][j, 0]
            x = np.maximum(x, 0.01 * x)
        parts.append(softmax(dense(p["probe"], f) @ x) @ unit(f))
    return np.concatenate(parts)


def frame_norm(p, name, x):
    stats, own = p["batch_stats"][name]["norm"], p.get(name, {}).get("norm", {})
    return (x - stats["mean"]) / np.sqrt(stats["var"] + 1e-5) * own.get("scale", 1) + own.get(
        "bias", 0
    )


def cfan(p, f):
    [maps] = extras_of([f])["last_map"]
    return (softmax(dense(p["quality"], frame_norm(p, "norm", maps))) * f).sum(0)


def pfe(p, f):
    [maps] = extras_of([f])["last_map"]
    hidden = np.maximum(frame_norm(p, "hidden_norm", dense(p["hidden"], maps)), 0)
    outputs = frame_norm(p, "output_norm", dense(p["output"], hidden))
    s = np.exp(p["gamma"] * outputs + p["beta"]) + 1e-6
    return np.concatenate([unit((unit(f) / s).sum(0) / (1 / s).sum(0)), s.min(0)])


def caface(p, f):
    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * p[name]["scale"] + p[name]["bias"]

    def mlp(name, x):
        hidden = torch.nn.functional.gelu(
            torch.tensor(dense(p[f"{name}_in"], x)), approximate="tanh"
        )
        return dense(p[f"{name}_out"], hidden.numpy())

    def attend(own, x):
        heads = [
            torch.tensor(
                np.einsum("tc,chd->htd", x, own[name]["kernel"]) + own[name]["bias"][:, None]
            )
            for name in ("query", "key", "value")
        ]
        mixed = torch.nn.functional.scaled_dot_product_attention(*heads).numpy()
        return np.einsum("htd,hdc->tc", mixed, own["out"]["kernel"]) + own["out"]["bias"]

    [moments] = extras_of([f])["style"]
    angles = np.minimum(np.linalg.norm(f, axis=1, keepdims=True), 3) * np.geomspace(4, 0.1, 32)
    styles = np.hstack(
        [dense(p["style"], frame_norm(p, "style_norm", moments)), np.sin(angles), np.cos(angles)]
    )
    sums, masses = 0, 0
    for start in range(0, len(f), 64):  # Running means, group by group.
        x = np.vstack([styles[start : start + 64], p["centres"]])
        for block in range(2):
            x = x + attend(p[f"attention{block}"], norm(f"attention{block}_norm", x))
            x = x + mlp(f"mlp{block}", norm(f"mlp{block}_norm", x))
        keys, queries = np.split(norm("norm", x), [-4])
        assignment = softmax(dense(p["query"], queries) @ dense(p["key"], keys).T / 128**0.5)
        sums = sums + assignment @ np.hstack([unit(f[start : start + 64]), keys])
        masses = masses + assignment.sum(axis=1, keepdims=True)
    means, summaries = np.hsplit(sums / masses, [SIZE])
    x = np.hstack([summaries, p["centres"]])
    x = x + mlp("across_clusters", norm("cluster_norm", x).T).T
    x = x + mlp("across_channels", norm("channel_norm", x))
    return (softmax(dense(p["importance"], x)) * means).sum(0)


@pytest.mark.parametrize(
    "reference", [quality_pool, attentive_pool, nan, multicolumn, proxy_fusion, cfan, pfe, caface]
)
def test_method_matches_its_equations(reference):
    model = disturbed(reference.__name__)
    clips = [frames(80), frames(70)] if reference is caface else [frames(7), frames(4)]
    p = model.variables["params"] | {"batch_stats": model.variables.get("batch_stats")}
    expected = np.array([reference(p, clip.astype(float)) for clip in clips])
    found = model.aggregate(clips, extras=extras_of(clips))
    np.testing.assert_allclose(found, expected if reference is pfe else unit(expected), atol=2e-5)


def test_pfes_score_is_the_log_likelihood_that_two_gaussians_share_a_point():
    rng = np.random.default_rng(0)
    first, second = (
        np.hstack([rng.normal(size=(n, SIZE)), rng.uniform(0.1, 2, (n, SIZE))]) for n in (130, 3)
    )
    spreads = np.sqrt(first[:, None, SIZE:] + second[:, SIZE:])
    density = scipy.stats.norm.logpdf(first[:, None, :SIZE], second[:, :SIZE], spreads).sum(-1)
    expected = 2 * density + SIZE * np.log(2 * np.pi)
    first[5], expected[5] = 0, -np.inf  # An empty template matches nobody.
    score = disturbed("pfe").score
    np.testing.assert_allclose(score(first, second), expected, atol=1e-4)
    np.testing.assert_allclose(
        score(first[4:7, None], second[:, None]).ravel(), np.diag(expected[4:]), atol=1e-4
    )


def test_proxy_fusions_penalty_pulls_proxies_to_the_corners_of_a_simplex():
    model = disturbed("proxy_fusion")
    p = model.variables["params"]
    corners = unit(scipy.linalg.helmert(11).T)
    np.testing.assert_allclose(corners @ corners.T, 1.1 * np.eye(11) - 0.1, atol=1e-12)
    cosines = corners @ unit(dense(p["relevance"], p["proxies"][1])).T
    expected = sum(
        np.log1p(np.exp(-5 * (row[j] - 0.1))) / 5
        + np.log1p(np.exp(40 * (np.delete(row, j) - 0.1)).sum()) / 40
        for j, row in enumerate(cosines)
    )
    penalty = run(model.module, model.variables, batch_of(TEMPLATES, 8)).penalty
    assert penalty == pytest.approx(0.01 * expected, rel=1e-4)


def plus_context(u, c, logits):
    """Each frame's copies, and its four cues under each of three weightings of the others."""
    copies = np.array([max(sum(np.exp((a @ b - 1) / 0.05) for b in u), 1) for a in u])
    cues = np.zeros((4, len(u), 3))
    for t, (k, tempering) in itertools.product(range(len(u)), enumerate((0, 0.4, 1))):
        w = np.exp(tempering * logits) / copies
        w /= w.sum()
        others, agreement = w * scipy.special.expit(100 * (0.9 - u @ u[t])), unit(c) @ unit(c[t])
        raw, mean, best = (
            (others @ x + 1e-5) / (others.sum() + 1e-5)
            for x in (u @ u[t], agreement, np.exp(5 * agreement))
        )
        cues[:, t, k] = raw, mean, np.log(best), logits[t] - w @ logits
    return copies, cues


def test_marn_plus_fits_a_ridge_regression_and_follows_its_equations():
    rng, model = np.random.default_rng(2), disturbed("marn_plus")
    references = unit(rng.normal(size=(3, SIZE))).repeat(2, axis=0)
    clips = [frames(n, n) + 2 * r for n, r in zip((8, 5, 7, 3, 6, 8), references, strict=True)]
    clips[0][1:4] = clips[0][0]  # A stall.
    batch = replace(batch_of([Template([clip]) for clip in clips], 8), references=references)
    constants = jax.jit(partial(model.module.apply, method="fit"))({}, batch)
    found = run(model.module, model.variables | {"constants": constants}, batch)

    # Shrinking toward 0.3 I is an ordinary ridge regression of what 0.3 u leaves.
    u, targets = unit(np.vstack(clips)), references.repeat(list(map(len, clips)), axis=0)
    weights = softmax(4 * np.sum(u * targets, axis=1))
    alpha = 32 * np.trace(np.cov(u.T, aweights=weights, bias=True)) / 3
    ridge, centre = Ridge(alpha).fit(u, targets - 0.3 * u, weights), weights @ targets
    corrected = [ridge.predict(unit(f)) + 0.3 * unit(f) - centre for f in clips]

    def standardised(cues, floor):
        every = np.concatenate(cues)
        return lambda cue: (cue - every.mean()) / (every.std() + floor)

    lengths = [[np.log(np.linalg.norm(x, axis=1)) for x in each] for each in (clips, corrected)]
    at_start = [
        plus_context(unit(f), c, np.zeros(len(f)))[1] for f, c in zip(clips, corrected, strict=True)
    ]
    scalers = [standardised([cues[k] for cues in at_start], 0.05) for k in range(3)] + [
        lambda lead: lead / 2
    ]
    p, errors = model.variables["params"], []
    for i, (f, c) in enumerate(zip(clips, corrected, strict=True)):
        own = [np.clip(standardised(each, 0.01)(each[i]), -3, 3) for each in lengths]
        content = dense(p["summary"], np.abs(dense(p["content"], unit(f) * SIZE**0.5)) - 0.8)
        hidden = np.maximum(dense(p["alone"], np.column_stack([*own, content])), 0)
        alone = 3 * dense(p["alone_head"], hidden)[:, 0]
        copies, cues = plus_context(unit(f), c, alone)
        joined = np.column_stack(
            [hidden, *(s(x) for s, x in zip(scalers, cues, strict=True)), -np.log(copies)]
        )
        together = (
            alone + 3 * dense(p["together_head"], np.maximum(dense(p["together"], joined), 0))[:, 0]
        )
        attention = softmax(together - np.log(copies))
        np.testing.assert_allclose(found.attention[i, : len(f)], attention, atol=1e-4)
        np.testing.assert_allclose(
            found.vectors[i], dense(p["projection"], attention @ c), atol=1e-4
        )
        likeness = unit(c) @ (references[i] - centre)
        errors.append(sum((each / 15 + 0.25 - likeness) ** 2 for each in (alone, together)))
    assert found.penalty == pytest.approx(45 * np.concatenate(errors).mean(), rel=1e-3)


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


def test_ijb_pooling_weighs_frames_by_an_extra_and_counts_each_medium_once():
    parts, scores = [frames(3), frames(5)], [np.linspace(0.1, 1, n, dtype="f") for n in (3, 5)]
    extras = {"confidence": ExtraType(())}
    module = build_module("avg_pool_media", {"weigh_by": "confidence"})
    model = Aggregator("avg_pool_media", module, {}, SIZE, extras=extras)
    expected = sum(score @ part / len(part) for score, part in zip(scores, parts, strict=True))
    [vector] = model.vectors([Template(parts, extras={"confidence": scores})])
    np.testing.assert_allclose(vector, unit(expected), atol=1e-6)
