"""Trees of arrays as safetensors files."""

from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from marn_jax.errors import InputError
from marn_jax.files import atomic_write


def save_tree(path: Path, tree: dict[str, Any]) -> None:
    import safetensors.numpy

    # safetensors would scramble an array that is not contiguous.
    tensors = {
        key: np.array(value, order="C") for key, value in flatten_dict(tree, sep="/").items()
    }
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(tensors))


def load_tree(path: Path) -> dict[str, Any]:
    import safetensors.numpy

    try:
        return unflatten_dict(safetensors.numpy.load_file(path), sep="/")
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged; restore it, or train again") from error
