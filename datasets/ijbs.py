"""IJB-S, the IARPA Janus Surveillance benchmark (Kalka et al. 2018)."""

from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.datasets.base import FaceDataset, Medium
from marn_jax.datasets.official_files import corners, largest_of_each_frame, read_columns, slashes
from marn_jax.faces.footage import Marks
from marn_jax.features.protocols import Identification, MediaGroups, Protocol


def _frame(text: str) -> float:
    return float(text or "nan")  # A photograph has none.


# The positions of the first two are known from a public evaluator; the rest are the likeliest.
_METADATA: Any = {
    "SUBJECT_ID": (0, str),
    "FILENAME": (1, slashes),
    "FRAME_NUM": (6, _frame),
    **{f"FACE_{part}": (at, float) for at, part in enumerate(("X", "Y", "WIDTH", "HEIGHT"), 2)},
}


class Ijbs(FaceDataset):
    """Five identification protocols. A video template is one subject's faces in one video."""

    signature = "protocols/cs6_metadata.csv"
    instructions = (
        "request it from its authors (Kalka et al., BTAS 2018), and set data.path to the CS6 "
        "folder that holds videos, img and protocols/cs6_metadata.csv"
    )
    official_media = 3852 + 5656  # Video templates and photographs.

    def list_media(self) -> list[Medium]:
        marked: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("f"))
        for subject, file, *numbers in read_columns(
            self.root / self.signature, _METADATA, overrides=self.settings.columns
        ):
            marked[subject, file].extend(numbers)
        media = []
        for (subject, file), values in marked.items():
            if not (path := self._locate(file)):
                continue
            rows, is_video = np.reshape(values, (-1, 5)), file.startswith("videos/")
            rows = rows[np.isfinite(rows[:, 0])] if is_video else rows
            marks = Marks(
                *largest_of_each_frame(np.nan_to_num(rows[:, 0]) * is_video, corners(rows[:, 1:]))
            )
            kind = "video" if is_video else "still"
            media.append(
                Medium(f"{subject}:{_stem(file)}", subject, kind, (path,), "test", marks=marks)
            )
        return media

    def protocols(self) -> dict[str, Protocol]:
        videos_of = defaultdict(list)
        for row, medium in enumerate(self.listing):
            if medium.kind == "video":
                videos_of[medium.subject].append(row)
        surveillance = self._probes("surveillance_to_single-booking")
        among_videos = self._probes("surveillance_to_surveillance")
        seen = dict.fromkeys(self.listing[row].subject for [row] in among_videos)
        booking = self._galleries("booking", pooled=True)
        searches = {
            "surveillance_to_single": (surveillance, self._galleries("single")),
            "surveillance_to_booking": (surveillance, booking),
            "multi_view_to_booking": ([videos_of[subject] for subject in seen], booking),
            "surveillance_to_surveillance": (among_videos, self._galleries("surveillance")),
            "uav_to_booking": (self._probes("uav_to_single-booking"), booking),
        }
        return {
            name: Identification(
                self._templates(probes),
                self._templates(first + second),
                np.repeat([0, 1], [len(first), len(second)]),
            )
            for name, (probes, (first, second)) in searches.items()
            if self._subjects(probes) & self._subjects(first + second)
        }

    def notes(self) -> list[str]:
        probes = {row for [row] in self._probes("surveillance_to_surveillance")}
        shared = sum(
            row in probes for gallery in self._galleries("surveillance") for [row] in gallery
        )
        note = f"{shared} surveillance gallery templates are probes too, and find themselves."
        return [note] if shared else []

    def _locate(self, file: str) -> Path | None:
        path = self.root / file
        return path if path.exists() else min(path.parent.glob(f"{path.stem}.*"), default=None)

    def _probes(self, name: str) -> list[list[int]]:
        """A listed video gives a template of each subject in it; a photograph, of its first."""
        in_file = defaultdict(list)
        for row, medium in enumerate(self.listing):
            in_file[medium.name.partition(":")[2]].append([row])
        path = self.root / "protocols" / f"cs6_{name}_probe.csv"
        files = [_stem(file) for [file] in read_columns(path, {"FILENAME": (0, slashes)})]
        return [
            rows
            for file in files
            for rows in in_file[file][: None if file.startswith("videos/") else 1]
        ]

    def _galleries(self, name: str, pooled: bool = False) -> list[list[list[int]]]:
        """The templates of g1 and of g2: one for each medium, or `pooled` for each subject."""
        rows = {medium.name: row for row, medium in enumerate(self.listing)}
        galleries = []
        for half in ("g1", "g2"):
            path = self.root / "protocols" / "galleries" / f"cs6_surveillance_to_{name}_{half}.csv"
            templates: dict[Any, dict[int, None]] = defaultdict(dict)
            for subject, file in read_columns(
                path, {"SUBJECT_ID": (1, str), "FILENAME": (2, slashes)}
            ):
                if (row := rows.get(f"{subject}:{_stem(file)}")) is not None:
                    templates[subject if pooled else row][row] = None
            galleries.append([list(template) for template in templates.values()])
        return galleries

    def _templates(self, groups: list[list[int]]) -> MediaGroups:
        return MediaGroups.of(groups, [self.listing[rows[0]].kind == "video" for rows in groups])

    def _subjects(self, groups: list[list[int]]) -> set[str]:
        return {self.listing[rows[0]].subject for rows in groups}


def _stem(file: str) -> str:
    """The tables do not always agree with one another on a file's extension."""
    return file.rpartition(".")[0] or file
