"""The videos of PaSC, the Point and Shoot Challenge (Beveridge et al. 2013)."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from marn_jax.datasets.base import FaceDataset, Medium
from marn_jax.datasets.official_files import corners, largest_of_each_frame, read_columns, slashes
from marn_jax.errors import InputError
from marn_jax.faces.footage import Marks
from marn_jax.features.protocols import MediaGroups, Protocol, Verification

_EXPERIMENTS = ("control", "handheld")
_MATCH = 0xFF


class Pasc(FaceDataset):
    """Every control video against every other, and likewise the handheld ones."""

    instructions = (
        "license it from the University of Notre Dame (cvrl.nd.edu/projects/data), "
        "and set data.path "
        "to a folder that holds, at any depth, "
        "the videos and pasc_video_control.xml and _handheld.xml"
    )
    official_media = 2802

    def find_root(self, path: Path | None) -> Path:
        if not (path and any(path.rglob("pasc_video_*.xml"))):
            raise InputError(f"found no PaSC in {path or 'data.path'}; {self.instructions}")
        return path

    def list_media(self) -> list[Medium]:
        marks = self._detections()
        listed = dict(entry for sigset in self._sigsets.values() for entry in sigset)
        return [
            Medium(
                file,
                subject,
                "video",
                (self._files[file],),
                "test",
                marks=marks.get(Path(file).stem),
            )
            for file, subject in listed.items()
            if file in self._files
        ]

    def protocols(self) -> dict[str, Protocol]:
        rows = {medium.name: row for row, medium in enumerate(self.listing)}
        protocols: dict[str, Protocol] = {}
        for name, sigset in self._sigsets.items():
            places = np.array([rows.get(file, -1) for file, _ in sigset], int)
            if path := self._mask(name):
                mask = read_mask(path, len(sigset))
                used, same = mask != 0, mask == _MATCH
            else:
                subjects = np.array([subject for _, subject in sigset])
                same = subjects[:, None] == subjects
                used = np.triu(np.ones_like(same), 1)
            used &= (places[:, None] >= 0) & (places >= 0)
            if same[used].any() and not same[used].all():
                templates = MediaGroups.of(range(len(rows)), is_video=True)
                protocols[name] = Verification(templates, places[np.argwhere(used)], same[used])
        return protocols

    def notes(self) -> list[str]:
        unmasked = [name for name in self._sigsets if not self._mask(name)]
        return [
            f"PaSC {name}: no mask file, so every pair of two videos counts." for name in unmasked
        ]

    @cached_property
    def _files(self) -> dict[str, Path]:
        return {path.name: path for path in sorted(self.root.rglob("[!.]*.*"))}

    @cached_property
    def _sigsets(self) -> dict[str, list[tuple[str, str]]]:
        paths = {name: self._files.get(f"pasc_video_{name}.xml") for name in _EXPERIMENTS}
        return {name: read_sigset(path) for name, path in paths.items() if path}

    def _mask(self, experiment: str) -> Path | None:
        matching = (
            p
            for name, p in self._files.items()
            if "mask" in name.lower() and experiment in name.lower()
        )
        return next(matching, None)

    def _detections(self) -> dict[str, Marks]:
        """PittPatt's boxes, if the copy has them. A video without any is searched instead."""
        if not (path := self._files.get("pasc_video_pittpatt_detections.csv")):
            return {}
        columns: Any = {"FRAME_ID": (0, _video_and_frame)} | {
            name: (at, float) for at, name in enumerate("XYWH", 1)
        }
        rows = defaultdict(list)
        for (video, frame), *box in read_columns(path, columns):
            rows[video].append([frame, *box])
        tables = {video: np.array(each) for video, each in rows.items()}
        return {
            video: Marks(*largest_of_each_frame(table[:, 0], corners(table[:, 1:], centred=True)))
            for video, table in tables.items()
        }


def _video_and_frame(text: str) -> tuple[str, int]:
    video, _, number = Path(slashes(text)).stem.rpartition("-")
    return video, int(number) - 1  # The file counts from 1.


def read_sigset(path: Path) -> list[tuple[str, str]]:
    """Each video's file name and subject, in the order of the score matrix."""
    try:
        return [
            (Path(slashes(presentation.attrib["file-name"])).name, signature.attrib["name"])
            for signature in ElementTree.parse(path).iterfind(".//{*}biometric-signature")
            for presentation in signature.iterfind("{*}presentation")
        ]
    except (ElementTree.ParseError, KeyError) as error:
        raise InputError(f"{path} is not a sigset ({error}); restore it") from error


def read_mask(path: Path, size: int) -> np.ndarray:
    """A BEE mask, `[size, size]`: 0xFF for a match, 0x7F for a non-match, 0 to ignore."""
    content = path.read_bytes()
    header = re.match(rb"[SD]2\r?\n.*\n.*\nMB (\d+) (\d+) (?s:.{4})\n", content)
    if not header or (int(header[1]), int(header[2]), len(content) - header.end()) != (
        size,
        size,
        size**2,
    ):
        raise InputError(
            f"{path} is not a BEE mask of {size} by {size} videos; correct or remove it"
        )
    return np.frombuffer(content, np.uint8, offset=header.end()).reshape(size, size)
