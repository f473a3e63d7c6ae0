"""Trees of arrays as safetensors files."""

from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from marn_jax.errors import DamagedError
from marn_jax.files import atomic_write, file_sha256


def save_tree(path: Path, tree: dict[str, Any]) -> str:
    """Returns the file's SHA-256, by which `load_tree` knows it to be whole."""
    import safetensors.numpy

    # safetensors would scramble an array that is not contiguous.
    tensors = {
        key: np.array(value, order="C") for key, value in flatten_dict(tree, sep="/").items()
    }
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(tensors))
    return file_sha256(path)


def load_tree(path: Path, sha256: str | None = None) -> dict[str, Any]:
    import safetensors.numpy

    damaged = DamagedError(f"{path} is missing or damaged; restore it, or train again")
    if not path.is_file() or (sha256 and file_sha256(path) != sha256):
        raise damaged
    try:
        return unflatten_dict(safetensors.numpy.load_file(path), sep="/")
    except safetensors.SafetensorError as error:
        raise damaged from error
