from itertools import product

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from marn_jax.training.losses import pairs
from marn_jax.training.losses.registry import build_loss
from tests.support import loss_batch, unit

# The second subject lacks a template, the third has two from one source, and source 0 is shared.
SOURCES = np.array([[0, 1, 2], [3, 0, -1], [5, 5, 6]])
PLACES = [(s, m) for s, m in product(range(3), range(3)) if SOURCES[s, m] >= 0]
PAIRS = [(a, b) for a, b in product(PLACES, PLACES) if SOURCES[a] != SOURCES[b]]
vectors = st.integers(0, 1000).map(lambda seed: np.random.default_rng(seed).normal(size=(3, 3, 4)))
USUAL_MARGINS = {
    "softmax": 0,
    "centre": 0.003,
    "a_softmax": 4,
    "cosface": 0.35,
    "arcface": 0.5,
    "adaface": 0.4,
}
is_video = np.array([True, True, False])
triplet = jax.jit(lambda v: pairs.Triplet(3.0)(loss_batch(v, SOURCES)))
contrastive = jax.jit(lambda v: pairs.Contrastive(20.0)(loss_batch(v, SOURCES, is_video)))


@given(vectors)
def test_triplet_loss_averages_the_violating_triplets(v):
    terms = np.array(
        [
            np.sum((v[a] - v[p]) ** 2) - np.sum((v[a] - v[n]) ** 2) + 3
            for (a, p), (anchor, n) in product(PAIRS, PAIRS)
            if anchor == a and p[0] == a[0] != n[0]
        ]
    )
    loss, logged = triplet(v)
    assert loss == pytest.approx(terms[terms > 0].mean(), rel=1e-4)
    assert logged["active_triplets"] == pytest.approx(np.mean(terms > 0))


def test_triplet_loss_is_zero_when_all_is_well_and_shows_a_nan():
    apart = np.repeat(10 * np.eye(3, 4)[:, None], 3, axis=1)
    assert triplet(apart)[0] == 0
    assert np.isnan(triplet(apart * np.nan)[0])


@given(vectors)
def test_contrastive_loss_searches_clips_and_stills_apart(v):
    v, searches = unit(v), {True: [], False: []}
    for a, p in PAIRS:
        if a[0] == p[0] and is_video[a[1]]:
            rivals = [
                n
                for anchor, n in PAIRS
                if anchor == a and n[0] != a[0] and is_video[n[1]] == is_video[p[1]]
            ]
            powers = np.exp([20 * v[a] @ v[other] for other in (p, *rivals)])
            searches[bool(is_video[p[1]])].append(-np.log(powers[0] / powers.sum()))
    expected = sum(map(np.mean, searches.values()))
    assert contrastive(v) == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_the_losses_of_pfe_and_caface_are_means_over_real_pairs_and_templates():
    v, references = np.random.default_rng(0).normal(size=(2, 3, 3, 4))
    batch = loss_batch(v, SOURCES, references=unit(references).reshape(9, 4))
    genuine = [unit(v[a]) @ unit(v[b]) for a, b in PAIRS if a[0] == b[0]]
    assert pairs.GenuineScore()(batch) == pytest.approx(-np.mean(genuine), abs=1e-6)
    cosines = [unit(v[place]) @ unit(references[place]) for place in PLACES]
    assert pairs.Reference()(batch) == pytest.approx(1 - np.mean(cosines), abs=1e-6)


@pytest.mark.parametrize("name", list(USUAL_MARGINS))
def test_margin_losses_match_their_papers(name):
    rng, labels, m = np.random.default_rng(0), np.array([0, 1, 1, 4, 2, 3]), USUAL_MARGINS[name]
    loss = build_loss(name, {"scale": 30} if name.endswith("face") else {})
    embeddings = (8 * rng.normal(size=(6, 4))).astype(np.float32)

    def given(x):
        return loss_batch(x[:, None], np.arange(6)[:, None], labels=labels, classes=5, step=5000)

    def of(x):
        variables = loss.init(jax.random.key(0), given(x))
        (value, _), after = loss.apply(variables, given(x), mutable="batch_stats")
        return value, (variables, after)

    (value, (variables, after)), gradient = jax.jit(jax.value_and_grad(of, has_aux=True))(
        embeddings
    )

    x, w = (
        torch.tensor(embeddings.astype(float), requires_grad=True),
        torch.tensor(np.array(variables["params"]["classes"][:5], float)),
    )
    cosines, target, lengths = (
        functional.normalize(x) @ functional.normalize(w).T,
        functional.one_hot(torch.tensor(labels)).bool(),
        x.norm(dim=1, keepdim=True),
    )
    angles, extra = cosines.acos(), 0
    if name in ("softmax", "centre"):
        logits, extra = x @ w.T, m * (x**2).sum(dim=1).mean() / 2
    elif name == "a_softmax":
        k = (4 * angles / np.pi).floor().detach()
        psi = (-1) ** k * (8 * cosines**4 - 8 * cosines**2 + 1) - 2 * k
        logits = lengths * torch.where(target, (5 * cosines + psi) / 6, cosines)
    elif name == "adaface":
        seen = lengths.detach()
        z = (0.333 * (seen - (19.8 + 0.01 * seen.mean())) / (99 + 0.01 * seen.std() + 1e-3)).clip(
            -1, 1
        )
        logits = 30 * torch.where(target, (angles - m * z).cos() - m * z - m, cosines)
    else:
        arc = torch.where(angles < np.pi - m, (angles + m).cos(), cosines - m * np.sin(m))
        logits = 30 * torch.where(target, cosines - m if name == "cosface" else arc, cosines)
    expected = functional.cross_entropy(logits, torch.tensor(labels)) + extra
    expected.backward()
    assert value == pytest.approx(expected.item(), rel=1e-4)
    np.testing.assert_allclose(gradient, x.grad, atol=1e-4)
    if name == "centre":
        np.testing.assert_allclose(
            after["batch_stats"]["centres"][1], 0.5 * embeddings[1:3].sum(0) / 3, rtol=1e-5
        )
