"""What every registered aggregator promises."""

import json
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marn_jax import InputError, TemplateBatch, load_aggregator
from marn_jax.aggregators import recurrence
from marn_jax.aggregators.calling import init_module
from marn_jax.aggregators.registry import AGGREGATORS, BUILT_IN, build_module
from marn_jax.features.extras import ExtraType
from marn_jax.features.templates import Template, pad_templates
from marn_jax.inference.chunks import pool_in_chunks
from marn_jax.inference.saved import save_aggregator
from marn_jax.inference.trained import Aggregator
from marn_jax.kernels import lstm
from marn_jax.options import options_of
from tests.support import unit

SIZE = 8
EXTRAS = {"last_map": ExtraType((5,)), "style": ExtraType((6,))}
every_method = pytest.mark.parametrize("name", [name for name in AGGREGATORS if name in BUILT_IN])


def frames(count, seed=0):
    return np.random.default_rng([seed, count]).normal(size=(count, SIZE)).astype(np.float32)


def extras_of(clips):
    """Made up from the frames, so that they follow wherever a test moves those."""
    return {
        name: [np.sin(3 * clip[:, : t.shape[0]]) for clip in clips] for name, t in EXTRAS.items()
    }


def with_extras(template):
    return replace(template, extras=extras_of(template.parts))


def batch_of(templates, length, is_video=True):
    shape = (len(templates), length, SIZE)
    return pad_templates(list(map(with_extras, templates)), shape, is_video, extras=EXTRAS)


TEMPLATES = [
    Template([frames(7)]),
    Template([frames(1)]),
    Template([]),
    Template([frames(3), frames(5)]),
]


def outline(name):
    module = build_module(name, {})
    shapes = jax.eval_shape(
        partial(init_module, module), jax.random.key(0), batch_of(TEMPLATES, 8)
    )[1]
    about, extras = {"embedder": {"name": "test"}}, {name: EXTRAS[name] for name in module.extras}
    return Aggregator(name, module, shapes, SIZE, about, options_of(module), extras=extras)


@cache
def fresh(name):
    model = outline(name)
    variables = jax.jit(model.module.init)(jax.random.key(0), batch_of(TEMPLATES, 8))
    return replace(model, variables=dict(variables))


@cache
def disturbed(name):
    """With no layer at zero, where it could hide a fault."""
    rng, model = np.random.default_rng(1), outline(name)

    def random(path, leaf):
        fan_in = (
            leaf.shape[0 if leaf.ndim == 3 and name == "caface" else -2] if leaf.ndim > 1 else 1
        )
        values = rng.normal(0, min(0.4, fan_in**-0.5), leaf.shape).astype(np.float32)
        return (
            1 + np.abs(values) if path[-1].key in ("var", "scale", "steps") else np.asarray(values)
        )

    return replace(model, variables=jax.tree.map_with_path(random, model.variables))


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
def test_gradients_are_true_and_finite_with_one_frame_none_and_zero_frames(name, monkeypatch):
    # marn_plus holds its neighbours' weights still on purpose, which differences cannot know.
    monkeypatch.setattr("marn_jax.aggregators.frame_context.stop_gradient", lambda x: x)
    """Also under a user's own `jit` and `vmap`, here over three sets of weights."""
    model = disturbed(name)
    templates = [*TEMPLATES, Template([np.zeros((2, SIZE))])]

    def total(parameters):
        variables = model.variables | {"params": parameters}
        pooled = [
            model.module.apply(variables, batch_of(templates, 8, kind)) for kind in (True, False)
        ]
        return sum(
            (each.vectors**2 * jnp.arange(each.vectors.shape[1])).sum() + each.penalty
            for each in pooled
        )

    parameters = model.variables.get("params", {})

    def at(scale):
        return jax.value_and_grad(total)(jax.tree.map(lambda leaf: scale * leaf, parameters))

    scales = np.float32([1, 0.999, 1.001])
    values, gradients = jax.device_get(jax.jit(jax.vmap(at))(scales))
    assert 0 < values[0] < np.inf
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    kernels = jax.tree.leaves_with_path(gradients)
    assert all(np.any(leaf) for path, leaf in kernels if leaf.ndim > 2 and path[-1].key != "bias")
    slope = sum(jax.tree.leaves(jax.tree.map(lambda g, p: np.sum(g[0] * p), gradients, parameters)))
    value, below, above = values.tolist()
    assert slope == pytest.approx((above - below) / 0.002, rel=0.02, abs=2e-4 * value)


@every_method
def test_bfloat16_and_forward_derivatives_give_nearly_what_float32_does(name):
    model, batch = disturbed(name), batch_of(TEMPLATES, 8)
    variables, half = jax.tree.map(
        lambda x: x.astype(jnp.bfloat16) if x.dtype == np.float32 else x, (model.variables, batch)
    )

    def vectors(variables, features):
        return model.module.apply(variables, replace(half, features=features)).vectors

    along = jax.jit(lambda *given: jax.jvp(vectors, given, given))
    rounded, tangents = along(variables, half.features)
    exact = run(model.module, model.variables, batch).vectors
    assert rounded.dtype == tangents.dtype == jnp.bfloat16
    assert np.isfinite(np.float32(tangents)).all()
    assert np.sum(unit(np.float32(rounded)) * unit(np.float32(exact)), 1)[[0, 1, 3]].min() > 0.995
    assert jax.eval_shape(vectors, model.variables, half.features).shape == exact.shape  # Mixed.


@every_method
def test_rows_have_unit_length_and_survive_saving(name, tmp_path):
    model, templates = disturbed(name), [frames(5), frames(0), frames(7)]
    vectors = model.aggregate(templates, extras=extras_of(templates))
    means = vectors[:, :SIZE] if name == "pfe" else vectors  # Its variances follow.
    np.testing.assert_allclose(np.linalg.norm(means, axis=1), [1, 0, 1], atol=1e-5)
    assert not vectors[1].any()
    save_aggregator(model, tmp_path)
    loaded = load_aggregator(tmp_path)
    np.testing.assert_array_equal(loaded.aggregate(templates, extras=extras_of(templates)), vectors)


@pytest.mark.parametrize(
    "name", [name for name in sorted(BUILT_IN) if AGGREGATORS[name].takes_chunks]
)
def test_chunks_give_the_whole_templates_result(name):
    # One video ends exactly where a chunk does, and another runs across two borders.
    model, template = disturbed(name), Template([frames(64), frames(140), frames(9)])
    whole = run(model.module, model.variables, batch_of([template], 256))
    pieces = pool_in_chunks(model.module, model.variables, with_extras(template), 64, SIZE, EXTRAS)
    np.testing.assert_allclose(pieces.vectors[0], whole.vectors[0], atol=3e-5)
    if whole.attention is not None:
        np.testing.assert_allclose(pieces.attention[0], whole.attention[0], atol=1e-5)


def test_the_fast_scans_give_what_the_plain_one_does(monkeypatch):
    model, template = disturbed("marn"), Template([frames(60), frames(150)])
    batch = batch_of([template, Template([frames(9)])], 384)  # Two of six blocks are skipped.

    def vectors_and_gradients():
        def total(variables):
            vectors = model.module.apply(variables, batch).vectors
            return (vectors**2).sum(), vectors

        return jax.jit(jax.grad(total, has_aux=True))(model.variables)[::-1]

    skipping = vectors_and_gradients()
    pieces = pool_in_chunks(model.module, model.variables, template, 192, SIZE)
    monkeypatch.setattr(lstm, "on_accelerator", lambda: True)
    whole = vectors_and_gradients()
    monkeypatch.setattr(recurrence, "fastest_scan", lambda plain, *_: plain)
    plain = vectors_and_gradients()
    for fast in (skipping, whole):
        jax.tree.map(partial(np.testing.assert_allclose, atol=3e-5), fast, plain)
    np.testing.assert_allclose(pieces.vectors[0], plain[0][0], atol=3e-5)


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


def test_extras_follow_their_frames_past_padding_and_are_asked_for_by_name():
    model, clip = disturbed("cfan"), frames(5)
    maps = extras_of([clip])["last_map"][0]
    padded, padded_maps = np.insert(clip, 2, 0, axis=0), np.insert(maps, 2, np.nan, axis=0)
    found = model.aggregate([padded], extras={"last_map": [padded_maps], "unused": None})
    batch = TemplateBatch.of(clip[None], extras={"last_map": maps[None]})
    np.testing.assert_allclose(found, model.module.apply(model.variables, batch).vectors, atol=1e-6)
    for extras, message in (
        (None, "cfan needs the extra 'last_map'"),
        ({"last_map": []}, "an array for each of the 1 templates"),
        ({"last_map": [maps[:4]]}, "a row for each of the 5 frames"),
        ({"last_map": [maps[:, :4]]}, r"shape \[5\] a frame"),
        ({"last_map": [padded_maps[:5]]}, "NaN.* row 2"),
    ):
        with pytest.raises(InputError, match=message):
            model.aggregate([clip], extras=extras)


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
