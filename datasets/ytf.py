"""YouTube Faces (Wolf, Hassner and Maoz 2011)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from marn_jax.datasets.base import FaceDataset, Medium
from marn_jax.datasets.official_files import corners, read_columns, slashes
from marn_jax.errors import InputError
from marn_jax.faces.footage import Marks
from marn_jax.faces.formats import by_number
from marn_jax.features.protocols import Protocol, named_pairs

Pair = tuple[str, str, bool, int]  # Two videos, whether they show one person, and the fold.


class Ytf(FaceDataset):
    """Ten-fold verification of 5,000 pairs of videos, with the original or corrected labels."""

    signature = "frame_images_DB/*.labeled_faces.txt"
    instructions = (
        "request it at www.cs.tau.ac.il/~wolf/ytfaces, and set data.path to the folder that holds "
        "frame_images_DB, and splits.txt or meta_data/meta_and_splits.mat"
    )
    official_media = 3425

    def list_media(self) -> list[Medium]:
        frames = self.root / "frame_images_DB"
        columns: Any = {"FILE": (0, slashes)} | {
            name: (at, float) for at, name in enumerate("XYWH", 2)
        }
        media = []
        for listing in sorted(frames.glob("[!.]*.labeled_faces.txt")):
            videos: dict[str, dict[str, list[float]]] = {}
            for file, *box in read_columns(listing, columns, header=False):
                videos.setdefault(file.rpartition("/")[0], {})[file] = box
            for name, boxes in sorted(videos.items()):
                if (frames / name).is_dir():
                    files = sorted(boxes, key=by_number)
                    marks = Marks(
                        np.arange(len(files)), corners([boxes[f] for f in files], centred=True)
                    )
                    paths = tuple(frames / file for file in files)
                    media.append(
                        Medium(name, name.partition("/")[0], "video", paths, "test", marks=marks)
                    )
        return media

    def protocols(self) -> dict[str, Protocol]:
        lists = {"pairs": self._original_pairs()}
        if corrected := self.find_beside("splits_corrected.txt"):
            lists["pairs_corrected"] = list(read_splits(corrected, label_at=5))
        names = [medium.name for medium in self.listing]
        return {name: named_pairs(names, pairs, is_video=True) for name, pairs in lists.items()}

    def _original_pairs(self) -> list[Pair]:
        if path := self.find_beside("splits.txt"):
            return list(read_splits(path))
        if not (path := self.find_beside("meta_and_splits.mat")):
            raise InputError(f"no list of pairs in {self.root}; {self.instructions}")
        try:
            meta = scipy.io.loadmat(path, squeeze_me=True)
            names, folds = meta["video_names"], meta["Splits"].astype(int).transpose(2, 0, 1)
        except (ValueError, KeyError, scipy.io.matlab.MatReadError) as error:
            raise InputError(f"{path} is damaged; download it again") from error
        return [
            (names[a - 1], names[b - 1], same == 1, fold)
            for fold, pairs in enumerate(folds, 1)
            for a, b, same in pairs
        ]


def read_splits(path: Path, label_at: int = 4) -> Iterator[Pair]:
    """Reads splits.txt, with or without its header. The corrected labels are in column 5."""
    has_header = not path.read_text("utf-8-sig", "replace").lstrip()[:1].isdigit()
    columns: Any = {"A": (2, slashes), "B": (3, slashes), "SAME": (label_at, int), "FOLD": (0, int)}
    return ((a, b, same == 1, fold) for a, b, same, fold in read_columns(path, columns, has_header))
