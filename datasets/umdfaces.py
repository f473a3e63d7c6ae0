"""UMDFaces Videos (Bansal, Castillo, Ranjan and Chellappa 2017), MARN's training set."""

from array import array
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.datasets.base import FaceDataset, Medium, held_out
from marn_jax.datasets.official_files import corners, header_of, read_columns, slashes
from marn_jax.datasets.trees import by_pattern
from marn_jax.faces.footage import Marks
from marn_jax.faces.formats import by_number

_BOX = ("FACE_X", "FACE_Y", "FACE_WIDTH", "FACE_HEIGHT")
_POINTS = tuple(f"P{point}{axis}" for point in (8, 11, 15, 18, 20) for axis in "XY")


class Umdfaces(FaceDataset):
    """Video frames for training. A frame's folder is its video, unless `data.pattern` differs."""

    signature = "umdfaces_videos_ultraface.csv"
    instructions = (
        "its makers at the University of Maryland no longer offer it for download; if you hold a "
        "copy, give the folder with umdfaces_videos_ultraface.csv and the frames that it lists"
    )
    official_media = 22075

    def list_media(self) -> list[Medium]:
        table = self.root / self.signature
        names = _BOX + (_POINTS if header_of(table) >= set(_POINTS) else ())
        columns: Any = {"FILE": (1, slashes)} | dict.fromkeys(names, (None, float))
        places, numbers = {}, array("f")
        for place, (file, *values) in enumerate(
            read_columns(table, columns, overrides=self.settings.columns)
        ):
            numbers.extend(values)
            if (self.root / file).exists():  # The release lists some frames that it lacks.
                places[self.root / file] = place
        rows = np.reshape(numbers, (-1, len(names)))
        files = sorted((path.relative_to(self.root) for path in places), key=by_number)
        media = (
            by_pattern(self.root, files, self.settings.pattern)
            if self.settings.pattern
            else _by_folder(self.root, files)
        )
        validation = held_out([medium.subject for medium in media], share=0.05)

        def marked(medium: Medium) -> Medium:
            own = rows[[places[path] for path in medium.files]]
            points = own[:, 4:].reshape(-1, 5, 2) if len(names) > 4 else None
            split = "validation" if medium.subject in validation else "train"
            return replace(
                medium,
                split=split,
                columns={},
                marks=Marks(np.arange(len(own)), corners(own[:, :4]), points),
            )

        return [marked(medium) for medium in media]


def _by_folder(root: Path, files: list[Path]) -> list[Medium]:
    videos: dict[Path, list[Path]] = {}
    for file in files:
        videos.setdefault(file.parent, []).append(root / file)
    return [
        Medium(
            folder.as_posix(),
            folder.parts[0],
            "video",
            tuple(sorted(frames, key=lambda p: by_number(p.stem)[-2:])),
        )
        for folder, frames in videos.items()
        if folder.parts
    ]
