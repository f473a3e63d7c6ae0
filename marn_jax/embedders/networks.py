"""SphereNet, IResNet and VGG-16. Each takes scaled `[n, H, W, 3]` and gives raw `[n, D]`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from marn_jax.embedders.inner import map_moments
from marn_jax.kernels.convolution import convolve, matmul


class Conv(nn.Module):
    """Uses the kernel in the "lowered" collection if there is one: see `lower_kernel`."""

    features: int
    precision: str
    size: int = 3
    stride: int = 1
    use_bias: bool = False
    kernel_init: Any = nn.initializers.he_normal()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.has_variable("lowered", "kernel"):
            kernel: Array = self.get_variable("lowered", "kernel")
        else:
            kernel = self.param(
                "kernel", self.kernel_init, (self.size, self.size, x.shape[-1], self.features)
            )
        pad = (self.size // 2,) * 2
        x = convolve(
            x, kernel, strides=(self.stride,) * 2, padding=(pad, pad), precision=self.precision
        )
        return (
            x + self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else x
        )


class Dense(nn.Module):
    features: int
    precision: str

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # Channels come first in the flattening, as in the PyTorch and Caffe originals.
        x = (x.transpose(0, 3, 1, 2) if x.ndim == 4 else x).reshape(len(x), -1)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[1], self.features))
        return matmul(x, kernel, self.precision) + self.param(
            "bias", nn.initializers.zeros, (self.features,)
        )


class PRelu(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        slope = self.param("slope", nn.initializers.constant(0.25), x.shape[-1:])
        return jnp.where(x > 0, x, x * slope)


class Network(nn.Module):
    """Layers whose names end in "down" have a stride, which `lower_kernel` needs to know."""

    units: tuple[int, ...]  # In each stage.
    width: float = 1.0
    dimension: int = 512
    precision: str = "float32"

    def channels(self, stage: int) -> int:
        return max(round(min(64 << stage, 512) * self.width), 1)

    def keep_map(self, x: Array) -> None:
        self.sow("intermediates", "moments", map_moments(x))


class SphereNet(Network):
    """The residual network of SphereFace (Liu et al. 2017), which is MARN's base network.

    It ends, as in MARN's authors' later code, with a batch norm that has no scale.
    """

    @nn.compact
    def __call__(self, x: Array, training: bool = False) -> Array:
        for stage, units in enumerate(self.units):
            conv = partial(Conv, self.channels(stage), self.precision)
            x = conv(
                stride=2,
                use_bias=True,
                kernel_init=nn.initializers.xavier_uniform(),
                name=f"stage{stage}_down",
            )(x)
            x = PRelu(name=f"stage{stage}_prelu")(x)
            for unit in range(units):
                branch = x
                for half in (1, 2):
                    name = f"stage{stage}_unit{unit}"
                    branch = conv(
                        kernel_init=nn.initializers.normal(0.01), name=f"{name}_conv{half}"
                    )(branch)
                    branch = PRelu(name=f"{name}_prelu{half}")(branch)
                x = x + branch
            self.keep_map(x)
        x = Dense(self.dimension, self.precision, name="fc")(x)
        return nn.BatchNorm(
            not training, momentum=0.9, epsilon=1e-3, use_scale=False, name="features"
        )(x)


class IResNet(Network):
    """The network of ArcFace (Deng et al. 2019), and with `adaface` that of AdaFace and CVLface."""

    adaface: bool = False  # Its first shortcut and its last norm have no parameters.

    @nn.compact
    def __call__(self, x: Array, training: bool = False) -> Array:
        norm = partial(nn.BatchNorm, not training, momentum=0.9, epsilon=1e-5)
        x = Conv(self.channels(0), self.precision, name="conv1")(x)
        x = PRelu(name="prelu")(norm(name="bn1")(x))
        for stage, units in enumerate(self.units):
            conv = partial(Conv, self.channels(stage), self.precision)
            for unit in range(units):
                name = f"stage{stage}_unit{unit}_"
                branch = conv(name=name + "conv1")(norm(name=name + "bn1")(x))
                branch = PRelu(name=name + "prelu")(norm(name=name + "bn2")(branch))
                branch = (
                    conv(name=name + "conv2")(branch)
                    if unit
                    else conv(stride=2, name=name + "down")(branch)
                )
                if unit == 0 and stage == 0 and self.adaface:
                    x = x[:, ::2, ::2]
                elif unit == 0:
                    x = norm(name=name + "shortcut_bn")(
                        conv(size=1, stride=2, name=name + "shortcut_down")(x)
                    )
                x = x + norm(name=name + "bn3")(branch)
            self.keep_map(x)
        x = Dense(self.dimension, self.precision, name="fc")(norm(name="bn2")(x))
        return norm(use_scale=not self.adaface, use_bias=not self.adaface, name="features")(x)


class Vgg(Network):
    """VGG-16, as in VGG-Face (Parkhi et al. 2015). Its embedding is the second dense layer."""

    @nn.compact
    def __call__(self, x: Array, training: bool = False) -> Array:
        for stage, layers in enumerate(self.units):
            for layer in range(layers):
                conv = Conv(
                    self.channels(stage),
                    self.precision,
                    use_bias=True,
                    name=f"conv{stage + 1}_{layer + 1}",
                )
                x = nn.relu(conv(x))
            x = nn.max_pool(x, (2, 2), (2, 2))
            self.keep_map(x)
        x = nn.relu(Dense(round(4096 * self.width), self.precision, name="fc6")(x))
        return Dense(self.dimension, self.precision, name="fc7")(x)


_SPHERE = {4: (0, 0, 0, 0), 10: (0, 1, 2, 0), 20: (1, 2, 4, 1), 36: (2, 4, 8, 2), 64: (3, 8, 16, 3)}
_IRESNET = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}

NETWORKS: dict[str, Callable[..., Network]] = {
    **{f"sphere{depth}": partial(SphereNet, units) for depth, units in _SPHERE.items()},
    **{f"iresnet{depth}": partial(IResNet, units) for depth, units in _IRESNET.items()},
    **{
        f"adaface{depth}": partial(IResNet, units, adaface=True)
        for depth, units in _IRESNET.items()
    },
    "vgg16": partial(Vgg, (2, 2, 3, 3, 3)),
}
