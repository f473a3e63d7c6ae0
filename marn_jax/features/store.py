"""The feature store: raw embeddings in one memory-mapped array, and what made them.

A store is a folder of `features.f16` (little-endian float16 rows), `media.npz` and
`store.json`. The last is written last, and holds the hashes of the other two. Each computed
extra is a store of its own, in `features.f32` if it needs the digits.
"""

import hashlib
import json
import os
import shutil
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.digests import file_digest, file_digests
from marn_jax.errors import DamagedError, InputError
from marn_jax.features.media import Media
from marn_jax.features.protocols import Protocol
from marn_jax.files import atomic_write, exclusive, read_json, write_json, writing_in

FORMAT = 1
FRAMES_PER_BLOCK = 2048  # Blocks then end on page boundaries, so that hosts can write side by side.
_FILES = {"float16": "features.f16", "float32": "features.f32"}


@dataclass(frozen=True, eq=False)
class FeatureStore:
    features: np.ndarray  # [frames, D], medium after medium, each in time order.
    media: Media
    provenance: dict[str, Any]  # "dataset" and "embedder": what made the features.
    protocols: dict[str, Protocol] = field(default_factory=dict)  # The official ones, if any.
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # name -> [frames, ...]

    @property
    def dimension(self) -> int:
        return self.features.shape[1]

    def frames(self, medium: int) -> np.ndarray:
        return self.features[self.rows(medium)]

    def rows(self, medium: int) -> slice:
        start = self.media.offsets[medium]
        return slice(start, start + self.media.lengths[medium])


def frame_digests(features: np.ndarray, media: Media) -> np.ndarray:
    """A hash of each medium's embeddings."""
    templates = np.split(features, media.offsets[1:])
    return np.array([hashlib.sha256(each.tobytes()).hexdigest()[:16] for each in templates])


def dataset_label(dataset: dict[str, Any]) -> str:
    """A dataset's name in what we print, from its part of a store's provenance."""
    twin = dataset.get("degrade")
    return f"{dataset['name']} ({twin} twin)" if twin else dataset["name"]


def store_exists(folder: Path) -> bool:
    return (folder / "store.json").exists()


def store_provenance(folder: Path) -> dict[str, Any]:
    return read_json(folder / "store.json", FORMAT, "provenance")["provenance"]


def open_store(folder: Path) -> FeatureStore:
    record = read_json(folder / "store.json", FORMAT, "dimension", "provenance")
    dtype, hashes = record.get("dtype", "float16"), record.get("digests", {})
    found = file_digests([folder / name for name in hashes], folder)
    damaged = DamagedError(f"a part of {folder} is missing or damaged; delete it and embed again")
    try:
        with np.load(folder / "media.npz") as arrays:
            media = Media.from_arrays(dict(arrays))
        mapped = np.memmap(folder / _FILES[dtype], dtype, "r")
        features = mapped.reshape(media.lengths.sum(), record["dimension"])
    except (FileNotFoundError, EOFError, ValueError, KeyError, zipfile.error) as error:
        raise damaged from error
    # Release 0.1.0 kept no hashes, and could seal a store in which whole blocks were zero.
    has_holes = not hashes and not all(
        features[start : start + 64].any() for start in range(0, len(features), FRAMES_PER_BLOCK)
    )
    if has_holes or hashes != {path.name: digest for path, digest in found.items()}:
        raise damaged
    return FeatureStore(np.asarray(features), media, record["provenance"])


def discard_store(folder: Path) -> None:
    for name in ("store.json", "media.npz", *_FILES.values()):
        (folder / name).unlink(missing_ok=True)


class StoreWriter:
    """Fills a store block by block, in any order and from any number of processes.

    A block is marked done only once it is on disk, so a killed run loses one block at most. The
    mark holds its checksum, so a block that is lost later is written again.
    """

    def __init__(
        self, folder: Path, media: Media, provenance: dict[str, Any], dtype: str = "float16"
    ):
        self.folder, self._media, self._provenance = folder, media, provenance
        self._dtype, self._path = np.dtype(dtype), folder / _FILES[dtype]
        self._frames = int(media.lengths.sum())

    def missing(self, shard: tuple[int, int] = (0, 1)) -> list[range]:
        """The frames of each block of the i-th of n shares that is still to be written."""
        starts = range(0, self._frames, FRAMES_PER_BLOCK)[shard[0] :: shard[1]]
        waiting = [start for start in starts if not self._is_written(start)]
        # Sealing removes the marks, so this is asked after them.
        waiting = [] if store_exists(self.folder) else waiting
        return [range(start, min(start + FRAMES_PER_BLOCK, self._frames)) for start in waiting]

    def write(self, frames: range, features: np.ndarray) -> None:
        if not np.all(np.abs(features) <= np.finfo(self._dtype).max):
            raise InputError(
                "the embedder gave values that are not finite in float16; check its preset"
            )
        (self.folder / "done").mkdir(parents=True, exist_ok=True)
        opened = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        block, offset = (
            features.astype(self._dtype).tobytes(),
            frames.start * features.shape[1] * self._dtype.itemsize,
        )
        with writing_in(self.folder), os.fdopen(opened, "r+b") as file:
            file.seek(offset)
            file.write(block)
            file.flush()
            os.fsync(file.fileno())
        write_json(
            self.folder / "done" / str(frames.start), [offset, len(block), zlib.crc32(block)]
        )

    def seal(self) -> bool:
        """Marks the store as whole, if every block is there."""
        with exclusive(self.folder):
            if not store_exists(self.folder) and not self.missing():
                with atomic_write(self.folder / "media.npz") as table:
                    np.savez(table, allow_pickle=False, **self._media.to_arrays())
                dimension = self._path.stat().st_size // (self._frames * self._dtype.itemsize)
                record = {"format": FORMAT, "dimension": dimension, "provenance": self._provenance}
                parts = (self._path.name, "media.npz")
                digests = {name: file_digest(self.folder / name) for name in parts}
                record |= {"dtype": self._dtype.name, "digests": digests}
                write_json(self.folder / "store.json", record)
                shutil.rmtree(self.folder / "done", ignore_errors=True)
        return store_exists(self.folder)

    def _is_written(self, start: int) -> bool:
        try:
            offset, size, checksum = json.loads((self.folder / "done" / str(start)).read_bytes())
            with self._path.open("rb") as file:
                file.seek(offset)
                return zlib.crc32(file.read(size)) == checksum
        except FileNotFoundError, ValueError, TypeError:
            return False
