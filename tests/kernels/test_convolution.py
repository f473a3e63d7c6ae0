"""Each fast path against the plain form that an accelerator gets. The LSTM's is with MARN."""

import jax
import numpy as np
import pytest

from marn_jax.kernels import batches, convolution

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(3, 9, 8, 64)).astype(np.float32)
UNEVEN = {"strides": (2, 1), "padding": ((0, 1), (2, 1))}


def convolved(shape, keeps_size=False, **options):
    kernel = np.random.default_rng(1).normal(size=shape).astype(np.float32) / 8
    return lambda x: convolution.convolve(
        x, convolution.lower_kernel(kernel, keeps_size, "float32"), **options
    )


@pytest.mark.parametrize(
    "function",
    [
        convolved((1, 1, 64, 5), **UNEVEN),
        convolved((3, 2, 1, 64), dilation=(1, 2), **UNEVEN),
        convolved((3, 3, 64, 64), True, padding=((1, 1), (1, 1))),
        lambda x: convolution.max_pool(x, (3, 2), *UNEVEN.values()),
        lambda x: batches.map_images(lambda image: image.sum(axis=0), x, False),
    ],
    ids=["pointwise", "depthwise", "winograd", "max_pool", "micro_batches"],
)
def test_the_fast_form_is_another_program_with_the_same_result(function, monkeypatch):
    fast = jax.jit(lambda x: function(x)).lower(IMAGES)
    for module in (convolution, batches):
        monkeypatch.setattr(module, "on_accelerator", lambda: True)
    plain = jax.jit(lambda x: function(x)).lower(IMAGES)
    assert fast.as_text() != plain.as_text()
    np.testing.assert_allclose(fast.compile()(IMAGES), plain.compile()(IMAGES), atol=3e-4)
