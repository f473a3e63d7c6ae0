"""The slow part of preparing: each medium's crops in a file of its own, so that it resumes."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from marn_jax.digests import file_digest
from marn_jax.errors import UnreadableError
from marn_jax.faces.reader import Tally
from marn_jax.files import atomic_write, write_text

Read = Callable[[Tally], Iterable[bytes]]  # Gives a medium's crops as JPEG.


class CutMedia:
    """A medium's record is written after its crops, and holds their hash."""

    def __init__(self, folder: Path):
        self.folder = folder

    def tally(self, row: int) -> dict[str, Any] | None:
        """None unless the medium is cut, and whole."""
        try:
            record = json.loads(self._path(row, ".json").read_bytes())
            is_whole = record["digest"] == file_digest(self._path(row, ".jpegs"))
            return record["tally"] if is_whole else None
        except FileNotFoundError, ValueError, KeyError:
            return None

    def has_record(self, row: int) -> bool:
        return self._path(row, ".json").exists()

    def cut(self, row: int, read: Read, require_unchanged: Callable[[], None]) -> dict[str, Any]:
        """Damage counts only if the files have kept their content, and it is met twice."""
        tally = self._write(row, read)
        if tally.errors:
            require_unchanged()
            tally = self._write(row, read)
        counts = {name: value for name, value in vars(tally).items() if name != "cues"}
        record = {"tally": counts, "digest": file_digest(self._path(row, ".jpegs"))}
        write_text(self._path(row, ".json"), json.dumps(record | {"cues": tally.cues}))
        return counts

    def cues(self, lengths: list[int]) -> dict[str, np.ndarray]:
        """Those that are known for every frame of every medium."""
        parts = defaultdict(list)
        for row in np.flatnonzero(lengths).tolist():
            for name, values in json.loads(self._path(row, ".json").read_bytes())["cues"].items():
                if len(values) == lengths[row] and np.isfinite(values).all():
                    parts[name].append(np.array(values, np.float32))
        media = np.count_nonzero(lengths)
        return {name: np.concatenate(each) for name, each in parts.items() if len(each) == media}

    def crops(self, row: int) -> Iterator[bytes]:
        with self._path(row, ".jpegs").open("rb") as file:
            while size := file.read(4):
                yield file.read(int.from_bytes(size, "little"))

    def _write(self, row: int, read: Read) -> Tally:
        tally = Tally()
        try:
            with atomic_write(self._path(row, ".jpegs")) as file:
                for jpeg in read(tally):
                    _write_crop(file, jpeg)
                    tally.frames += 1
        except UnreadableError as error:
            return Tally(errors=[str(error)])  # It stays in the protocols, as a miss.
        return tally

    def _path(self, row: int, suffix: str) -> Path:
        return self.folder / str(row // 1000) / f"{row}{suffix}"


def _write_crop(file: IO[bytes], jpeg: bytes) -> None:
    file.write(len(jpeg).to_bytes(4, "little") + jpeg)
