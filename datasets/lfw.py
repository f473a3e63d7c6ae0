"""LFW's ten-fold verification protocol."""

from pathlib import Path

import tensorflow_datasets as tfds

from marn_jax.datasets.base import Medium
from marn_jax.datasets.lfw_photographs import LfwPhotographs
from marn_jax.errors import InputError
from marn_jax.features.protocols import Protocol, named_pairs


class Lfw(LfwPhotographs):
    """Labeled Faces in the Wild: aligned photographs, and the 6,000 official pairs."""

    VERSION = tfds.core.Version("1.0.0")
    official_media = 13233

    def list_media(self) -> list[Medium]:
        return [
            Medium(path.stem, person, "still", (path,), split="test")
            for person, paths in self.photographs_by_person().items()
            for path in paths
        ]

    def protocols(self) -> dict[str, Protocol]:
        if not (path := self.find_beside("pairs.txt")):
            raise InputError(f"no pairs.txt in {self.root} or beside it; it comes with LFW")
        names = [medium.name for medium in self.listing]
        return {"pairs": named_pairs(names, read_pairs(path), is_video=False)}


def read_pairs(path: Path) -> list[tuple[str, str, bool, int]]:
    """Each pair's two photographs, whether they show one person, and its fold."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    rows = [(n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    header = rows[0][1] if rows else []
    if len(header) != 2 or not all(value.isdecimal() for value in header):
        raise InputError(f"{path} must start with its folds and pairs of each kind: '10 300'")
    folds, per_fold = int(header[0]), 2 * int(header[1])
    if len(rows) - 1 != folds * per_fold:
        raise InputError(f"{path} promises {folds * per_fold} pairs but has {len(rows) - 1}")
    pairs = []
    for index, (line, values) in enumerate(rows[1:]):
        same = len(values) == 3
        values = [*values[:2], values[0], values[2]] if same else values
        if len(values) != 4 or not (values[1].isdecimal() and values[3].isdecimal()):
            raise InputError(f"{path}, line {line}: expected 'name 1 2' or 'name 1 other_name 2'")
        first, second = (f"{values[i]}_{int(values[i + 1]):04d}" for i in (0, 2))
        pairs.append((first, second, same, index // per_fold))
    return pairs
