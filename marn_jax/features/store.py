"""The feature store: raw embeddings in one memory-mapped array, and what made them.

A store is a folder of `features.f16` (little-endian float16 rows), `media.npz`,
`protocols.npz` and `store.json`. The last is written last, and marks the store as whole.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.errors import InputError
from marn_jax.features.media import Media
from marn_jax.features.protocols import Protocol, protocols_from_arrays, protocols_to_arrays
from marn_jax.files import atomic_write, read_json, write_json

FORMAT = 1
_DTYPE = np.dtype("<f2")


@dataclass(frozen=True, eq=False)
class FeatureStore:
    features: np.ndarray  # [frames, D], medium after medium, each in time order.
    media: Media
    provenance: dict[str, Any]  # "dataset" and "embedder": what made the features.
    protocols: dict[str, Protocol] = field(default_factory=dict)  # Official ones, if any.

    @property
    def dimension(self) -> int:
        return self.features.shape[1]

    def frames(self, medium: int) -> np.ndarray:
        start = self.media.offsets[medium]
        return self.features[start : start + self.media.lengths[medium]]


def store_exists(folder: Path) -> bool:
    return (folder / "store.json").exists()


def open_store(folder: Path) -> FeatureStore:
    record = read_json(folder / "store.json", FORMAT)
    with np.load(folder / "media.npz") as media, np.load(folder / "protocols.npz") as protocols:
        tables = Media.from_arrays(dict(media)), protocols_from_arrays(dict(protocols))
    path, shape = folder / "features.f16", (int(tables[0].lengths.sum()), record["dimension"])
    if path.stat().st_size != shape[0] * shape[1] * _DTYPE.itemsize:
        raise InputError(f"{path} has the wrong size; delete {folder} and embed again")
    features = np.memmap(path, _DTYPE, "r", shape=shape)
    return FeatureStore(features, tables[0], record["provenance"], tables[1])


def write_store(
    folder: Path,
    blocks_from: Callable[[int], Iterable[np.ndarray]],
    dimension: int,
    media: Media,
    provenance: dict[str, Any],
    protocols: dict[str, Protocol],
) -> None:
    """Appends `blocks_from(first missing frame)` to the store, so that a killed run carries on."""
    folder.mkdir(parents=True, exist_ok=True)
    row_bytes = dimension * _DTYPE.itemsize
    with (folder / "features.f16").open("ab") as file:
        done = file.tell() // row_bytes
        file.truncate(done * row_bytes)
        for block in blocks_from(done):
            if not np.all(np.abs(block) <= np.finfo(_DTYPE).max):
                raise InputError(
                    "the embedder gave values that are not finite in float16; check its preset"
                )
            file.write(block.astype(_DTYPE).tobytes())
            file.flush()
        os.fsync(file.fileno())
    tables = {"media": media.to_arrays(), "protocols": protocols_to_arrays(protocols)}
    for name, arrays in tables.items():
        with atomic_write(folder / f"{name}.npz") as table:
            np.savez(table, allow_pickle=False, **arrays)
    record = {"format": FORMAT, "dimension": dimension, "provenance": provenance}
    write_json(folder / "store.json", record)
