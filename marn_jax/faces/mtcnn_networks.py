"""MTCNN's three networks, on facenet-pytorch's weights."""

from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from marn_jax.embedders.weight_files import read_tensors, require_tensors
from marn_jax.errors import InputError
from marn_jax.kernels.convolution import convolve, matmul, max_pool

Weights = dict[str, Array]

# For each network: its convolutions as (channels, kernel, pooling window), then the inputs and
# outputs of its dense layer, then the sizes of its heads.
_LAYERS = {
    "pnet": ([(10, 3, 2), (16, 3, 0), (32, 3, 0)], None, (2, 4)),
    "rnet": ([(28, 3, 3), (48, 3, 3), (64, 2, 0)], (576, 128), (2, 4)),
    "onet": ([(32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, 0)], (1152, 256), (2, 4, 10)),
}


def find_weights(folder: Path, network: str) -> Path:
    for suffix in (".safetensors", ".pt"):
        for place in (folder, folder / "mtcnn"):
            if (path := place / f"{network}{suffix}").is_file():
                return path
    raise InputError(
        f"no {network}.pt in {folder}; put pnet.pt, rnet.pt and onet.pt from facenet-pytorch's "
        "data folder in MARN_MODELS, or name their folder as the detector: mtcnn=FOLDER"
    )


def load_weights(path: Path, network: str) -> dict[str, np.ndarray]:
    """Checked weights, with inputs first and outputs last."""
    convolutions, dense, heads = _LAYERS[network]
    kernels: dict[str, tuple[int, ...]] = {}
    width = 3
    for number, (channels, size, _) in enumerate(convolutions, 1):
        kernels[f"conv{number}"], width = (channels, width, size, size), channels
    if dense:
        kernels[f"dense{len(kernels) + 1}"], width = dense[::-1], dense[1]
    shapes: dict[str, tuple[int, ...]] = {
        f"prelu{number}.weight": shape[:1] for number, shape in enumerate(kernels.values(), 1)
    }
    for name, size in zip(_head_names(network), heads, strict=True):
        kernels[name] = (size, width) if dense else (size, width, 1, 1)
    for name, shape in kernels.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    tensors = read_tensors(path)
    require_tensors(path, tensors, shapes)
    return {
        name: np.ascontiguousarray(value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T)
        for name, value in tensors.items()
    }


def forward(network: str, weights: Weights, pictures: Array) -> list[Array]:
    """Face probability, box offsets and (O-Net) landmarks of `[n, H, W, 3]`, scaled to -1..1.

    P-Net's canvas is NaN between its levels, which its pooling treats as lying outside them.
    """
    convolutions, dense, _ = _LAYERS[network]

    def activate(x: Array, layer: str, number: int) -> Array:
        x = x + weights[f"{layer}{number}.bias"]
        return jnp.where(x > 0, x, x * weights[f"prelu{number}.weight"])

    x = pictures
    for number, (_, _, window) in enumerate(convolutions, 1):
        x = activate(convolve(x, weights[f"conv{number}.weight"]), "conv", number)
        if window:
            x = jnp.where(jnp.isnan(x), -1e4, x) if network == "pnet" else x
            rounded_up = [(0, -(size - window) % 2) for size in x.shape[1:3]]
            x = max_pool(x, (window, window), (2, 2), rounded_up)
    if dense:
        number = len(convolutions) + 1
        x = x.swapaxes(1, 2).reshape(len(x), -1)  # The original was trained on transposed pictures.
        x = activate(matmul(x, weights[f"dense{number}.weight"], "float32"), "dense", number)
    logits, *rest = (
        matmul(x, weights[f"{name}.weight"].reshape(x.shape[-1], -1), "float32")
        + weights[f"{name}.bias"]
        for name in _head_names(network)
    )
    return [nn.sigmoid(logits[..., 1] - logits[..., 0]), *rest]


def _head_names(network: str) -> list[str]:
    convolutions, dense, heads = _LAYERS[network]
    stem = f"dense{len(convolutions) + 2}" if dense else f"conv{len(convolutions) + 1}"
    return [f"{stem}_{number}" for number in range(1, len(heads) + 1)]
