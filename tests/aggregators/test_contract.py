"""What every registered aggregator promises."""

import json
from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marn_jax import InputError, load_aggregator
from marn_jax.aggregators import recurrence
from marn_jax.aggregators.chunks import pool_in_chunks
from marn_jax.aggregators.registry import AGGREGATORS, build_module
from marn_jax.aggregators.saved import save_aggregator
from marn_jax.aggregators.trained import Aggregator
from marn_jax.features.templates import Template, pad_templates
from tests.support import unit

SIZE = 8
every_method = pytest.mark.parametrize("name", list(AGGREGATORS))


def frames(count, seed=0):
    return np.random.default_rng([seed, count]).normal(size=(count, SIZE)).astype(np.float32)


def batch_of(templates, length, is_video=True):
    return pad_templates(templates, (len(templates), length, SIZE), is_video)


TEMPLATES = [
    Template([frames(7)]),
    Template([frames(1)]),
    Template([]),
    Template([frames(3), frames(5)]),
]


@cache
def fresh(name):
    module = build_module(name, {})
    variables = jax.jit(module.init)(jax.random.key(0), batch_of(TEMPLATES, 8))
    return Aggregator(name, module, dict(variables), SIZE, {"embedder": {"name": "test"}})


@cache
def disturbed(name):
    """With no layer left at zero, where it could hide a fault."""
    rng, start = np.random.default_rng(1), fresh(name)
    moved = jax.tree.map(
        lambda leaf: np.asarray(leaf) + rng.normal(0, 0.2, leaf.shape).astype(np.float32),
        start.variables.get("params", {}),
    )
    return replace(start, variables=start.variables | ({"params": moved} if moved else {}))


@partial(jax.jit, static_argnums=0)
def run(module, variables, batch):
    return module.apply(variables, batch)


@every_method
def test_padding_and_neighbours_change_nothing(name):
    model = disturbed(name)
    tight = run(model.module, model.variables, batch_of(TEMPLATES, 8))
    loose = run(
        model.module, model.variables, batch_of([Template([frames(80)]), *TEMPLATES[::-1]], 80)
    )
    np.testing.assert_allclose(loose.vectors[:0:-1], tight.vectors, atol=2e-5)
    if tight.attention is not None:
        np.testing.assert_allclose(loose.attention[:0:-1, :8], tight.attention, atol=2e-5)
        np.testing.assert_allclose(tight.attention.sum(axis=1), [1, 1, 0, 1], atol=1e-5)
        assert not np.any(loose.attention[1:, 8:])


@every_method
def test_gradients_are_finite_with_one_frame_no_frames_and_zero_frames(name):
    model = disturbed(name)
    templates = [*TEMPLATES, Template([np.zeros((2, SIZE))])]

    def total(variables):
        pooled = [
            model.module.apply(variables, batch_of(templates, 8, kind)) for kind in (True, False)
        ]
        return sum((each.vectors**2).sum() + each.penalty for each in pooled)

    value, gradients = jax.jit(jax.value_and_grad(total))(model.variables)
    assert 0 < value < np.inf
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert all(
        np.any(leaf) for leaf in jax.tree.leaves(gradients.get("params", {})) if leaf.ndim > 1
    )


@every_method
def test_rows_have_unit_length_and_survive_saving(name, tmp_path):
    model, templates = disturbed(name), [frames(5), frames(0), frames(7)]
    vectors = model.aggregate(templates)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 0, 1], atol=1e-5)
    save_aggregator(model, tmp_path)
    np.testing.assert_array_equal(load_aggregator(tmp_path).aggregate(templates), vectors)


@pytest.mark.parametrize(
    "name", [name for name, module in AGGREGATORS.items() if module.takes_chunks]
)
def test_chunks_give_the_whole_templates_result(name):
    # One video ends exactly where a chunk does, and another runs across two borders.
    model, template = disturbed(name), Template([frames(64), frames(140), frames(9)])
    whole = run(model.module, model.variables, batch_of([template], 256))
    pieces = pool_in_chunks(model.module, model.variables, template, 64, SIZE)
    np.testing.assert_allclose(pieces.vectors[0], whole.vectors[0], atol=3e-5)
    if whole.attention is not None:
        np.testing.assert_allclose(pieces.attention[0], whole.attention[0], atol=1e-5)


def test_skipping_padded_steps_gives_what_an_accelerators_whole_scan_does(monkeypatch):
    model, template = disturbed("marn"), Template([frames(60), frames(150)])
    batch = batch_of([template, Template([frames(9)])], 384)  # Two of six blocks are skipped.

    def vectors_and_gradients():
        def total(variables):
            vectors = model.module.apply(variables, batch).vectors
            return (vectors**2).sum(), vectors

        return jax.jit(jax.grad(total, has_aux=True))(model.variables)[::-1]

    skipping = vectors_and_gradients()
    pieces = pool_in_chunks(model.module, model.variables, template, 192, SIZE)
    monkeypatch.setattr(recurrence, "on_accelerator", lambda: True)
    whole = vectors_and_gradients()
    jax.tree.map(partial(np.testing.assert_allclose, atol=3e-5), skipping, whole)
    np.testing.assert_allclose(pieces.vectors[0], whole[0][0], atol=3e-5)


@given(st.lists(st.integers(0, 70), min_size=1, max_size=5))
def test_a_template_is_the_same_alone_or_among_others(lengths):
    model, templates = disturbed("marn"), [frames(n, seed) for seed, n in enumerate(lengths)]
    alone = [model.aggregate([template])[0] for template in templates]
    np.testing.assert_allclose(model.aggregate(templates), alone, atol=1e-5)


@pytest.mark.parametrize("name", ["avg_pool", "projected_mean", "quality_pool", "nan", "marn"])
def test_untrained_methods_are_the_mean_of_unit_frames(name):
    clips = [frames(7), frames(2)]
    np.testing.assert_allclose(
        fresh(name).aggregate(clips), [unit(unit(c).mean(0)) for c in clips], atol=1e-5
    )


def test_a_very_long_template_is_averaged_exactly():
    clip = frames(40_000) + 0.1
    np.testing.assert_allclose(
        fresh("avg_pool_raw").aggregate([clip])[0], unit(clip.mean(0, dtype=float)), atol=1e-4
    )


def test_media_count_equally_whatever_their_length():
    parts = [frames(6), frames(1)]
    [vector] = fresh("avg_pool_media").vectors([Template(parts)])
    np.testing.assert_allclose(vector, unit(parts[0].mean(0) + parts[1][0]), atol=1e-6)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.zeros((3, SIZE + 1)), r"template 0 .*\[frames, 8\]"),
        (np.zeros(SIZE), "shape"),
        (np.full((2, SIZE), np.nan), "NaN"),
    ],
)
def test_bad_frames_are_refused(bad, message):
    with pytest.raises(InputError, match=message):
        fresh("avg_pool").aggregate([bad])


def test_a_newer_format_is_refused(tmp_path):
    save_aggregator(fresh("nan"), tmp_path)
    record = tmp_path / "aggregator.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="upgrade"):
        load_aggregator(tmp_path)


def test_rows_of_zeros_are_padding():
    aggregator, frames = load_aggregator("sface"), np.random.default_rng(0).normal(size=(5, 128))
    padded = np.zeros((3, 9, 128))
    padded[0, [1, 2, 4, 5, 6]] = frames
    found = aggregator.aggregate(padded)
    np.testing.assert_allclose(found[0], aggregator.aggregate([frames])[0], atol=1e-6)
    assert not found[1:].any()
    weights = aggregator.attention(padded[0])
    np.testing.assert_allclose(weights[padded[0].any(axis=1)], aggregator.attention(frames))
    assert weights.sum() == pytest.approx(1)
