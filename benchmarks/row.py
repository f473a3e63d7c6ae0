"""A piece of work that is timed, and what the rows share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from marn_jax.errors import InputError
from marn_jax.features.media import Media
from marn_jax.kernels.convolution import resolve_precision

RNG = np.random.default_rng(0)


def same_direction(ours: np.ndarray, theirs: np.ndarray, name: str, least: float = 0.999) -> None:
    cosines = np.vecdot(ours, theirs) / np.linalg.norm([ours, theirs], axis=-1).prod(axis=0)
    assert cosines.min() > least, f"{name} disagrees: cosine {cosines.min()}"


def same_value(ours: np.ndarray, theirs: np.ndarray, name: str) -> None:
    np.testing.assert_allclose(theirs, ours, rtol=0.01, err_msg=name)


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    items: int
    contenders: dict[str, Callable[[], Any]]  # Ours first.
    flops: float = 0  # Of the direct computation, which Winograd's can exceed the ceiling by.
    check: Callable[[np.ndarray, np.ndarray, str], None] = same_direction
    turns: int = 5


def torch_setups() -> tuple[Any, str, dict[str, Callable[[], Any]]]:
    """PyTorch, its device, and a context for each precision that is fast on this machine."""
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("this PyTorch has no CUDA")
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    precisions = dict.fromkeys(("float32", resolve_precision("auto")))
    return (
        torch,
        device,
        {p: partial(torch.autocast, device, torch.bfloat16, p == "bfloat16") for p in precisions},
    )


def plain_media(subjects: np.ndarray) -> Media:
    names = np.arange(len(subjects)).astype(str)
    return Media(
        names,
        np.ones(len(names), int),
        subjects.astype(str),
        np.full(len(names), "still"),
        names,
        names,
    )
