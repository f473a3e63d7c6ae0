import jax
import numpy as np
import optax
import pytest

from marn_jax.training.optimizers import OptimizerSpec, Rates, make_optimizer

SHAPES = {"kernel": (3, 2), "projection": (2, 2), "bias": (2,)}


def by_hand(name, weights, gradients, rate, decay):
    """The algorithms of PyTorch's documentation, warmed up for 3 steps under a cosine of 8."""
    first = second = 0
    for t, gradient in enumerate(gradients, 1):
        g = gradient if name == "adamw" else gradient + decay * weights
        if name == "sgd":
            direction = first = 0.9 * first + g
        elif name == "rmsprop":
            second = 0.99 * second + 0.01 * g**2
            direction = g / (np.sqrt(second) + 1e-8)
        else:
            first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
            direction = first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)
            direction += decay * weights if name == "adamw" else 0
        weights = weights - rate * min(t / 3, 1) * (1 + np.cos(np.pi * (t - 1) / 8)) / 2 * direction
    return weights


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd", "rmsprop"])
def test_group_rates_schedule_decay_and_clipping(name):
    rng = np.random.default_rng(0)
    start = {key: np.float32(rng.normal(size=shape)) for key, shape in SHAPES.items()}
    gradients = {key: np.float32(rng.normal(size=(8, *shape))) for key, shape in SHAPES.items()}
    spec = OptimizerSpec.of(name, "cosine", steps=8, warmup=3, clip_norm=3.2)
    optimizer = make_optimizer(spec, Rates(0.1, 0.5, {"projection": 0.2}))

    def step(carried, gradient):
        updates, state = optimizer.update(gradient, *carried)
        return (state, optax.apply_updates(carried[1], updates)), None

    found = jax.jit(lambda p: jax.lax.scan(step, (optimizer.init(p), p), gradients)[0][1])(start)
    norms = np.linalg.norm(np.hstack([each.reshape(8, -1) for each in gradients.values()]), axis=1)
    assert norms.min() < 3.2 < norms.max()
    for key, rate, decay in (("kernel", 0.1, 0.5), ("projection", 0.02, 0.5), ("bias", 0.1, 0)):
        clipped = (gradients[key].T * np.minimum(3.2 / norms, 1)).T
        expected = by_hand(name, start[key], clipped, rate, decay)
        np.testing.assert_allclose(found[key], expected, atol=2e-5)
