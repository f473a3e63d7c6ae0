"""Labeled Faces in the Wild (Huang, Ramesh, Berg and Learned-Miller 2007), as a source."""

import shutil
import tarfile
import urllib.request
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.datasets.base import FaceDataset, Medium
from marn_jax.errors import InputError, UnreadableError
from marn_jax.faces.align import align
from marn_jax.faces.detectors import load_detector
from marn_jax.faces.reader import Tally
from marn_jax.faces.simulate import Photograph
from marn_jax.faces.stills import encode_jpeg, read_still
from marn_jax.files import atomic_write, cache_folder, exclusive, file_sha256
from marn_jax.settings import DataSettings

DOWNLOADS = {
    "lfw.tgz": (
        "https://ndownloader.figshare.com/files/5976018",
        "055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0",
    ),
    "pairs.txt": (
        "https://ndownloader.figshare.com/files/5976006",
        "ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592",
    ),
}
_LAYOUT = "set data.path to a folder that holds lfw/<Name>/<Name>_0001.jpg and pairs.txt"


class LfwPhotographs(FaceDataset):
    """What the datasets made from LFW share: finding it, and the face in each photograph."""

    def __init__(self, settings: DataSettings, crop_size: tuple[int, int]):
        self._detector = load_detector(settings.detector)
        # A photograph is wanted twice in a row, for its still and for its clip.
        self.photograph = lru_cache(maxsize=64)(self._find_face)
        super().__init__(settings, crop_size)

    def find_root(self, path: Path | None) -> Path:
        path = path or _downloaded()
        root = path / "lfw" if (path / "lfw").is_dir() else path
        if not any(root.glob("*/*_[0-9][0-9][0-9][0-9].jpg")):
            raise InputError(f"no LFW photographs in {path}; {_LAYOUT}")
        return root

    def crops(self, medium: Medium, tally: Tally) -> Iterator[bytes]:
        photograph = self.photograph(medium.files[0])
        tally.count_height(photograph.face_height)
        tally.note(face_height=photograph.face_height, time=0)
        crop = align(photograph.image, photograph.landmarks, self.crop_size, cubic=False)
        yield encode_jpeg(crop)

    def preprocessing(self) -> dict[str, Any]:
        return {"detector": self._detector.identity, "face": "nearest the centre"}

    def photographs_by_person(self) -> dict[str, list[Path]]:
        people: dict[str, list[Path]] = {}
        for path in sorted(self.root.glob("*/[!.]*_[0-9][0-9][0-9][0-9].jpg")):
            people.setdefault(path.parent.name, []).append(path)
        return people

    def _find_face(self, path: Path) -> Photograph:
        image = read_still(path)
        faces = self._detector.detect([image])[0]
        if not len(faces):
            raise UnreadableError(f"no face in {path}")
        centres = (faces.boxes[:, :2] + faces.boxes[:, 2:]) / 2
        nearest = np.linalg.norm(centres - np.divide(image.shape[1::-1], 2), axis=1).argmin()
        return Photograph(image, faces.landmarks[nearest], np.ptp(faces.boxes[nearest, 1::2]))


def _downloaded() -> Path:
    folder = cache_folder() / "downloads" / "lfw"
    with exclusive(folder):
        if not (folder / "lfw").exists():
            for name, (url, sha256) in DOWNLOADS.items():
                _download(url, sha256, folder / name)
            with tarfile.open(folder / "lfw.tgz") as archive:
                archive.extractall(folder / "unpacking", filter="data")
            (folder / "unpacking" / "lfw").rename(folder / "lfw")
    return folder


def _download(url: str, sha256: str, path: Path) -> None:
    if not path.exists():
        try:
            with urllib.request.urlopen(url, timeout=60) as response, atomic_write(path) as file:
                shutil.copyfileobj(response, file)
        except OSError as error:
            raise InputError(f"could not download LFW from {url} ({error}); {_LAYOUT}") from error
    if file_sha256(path) != sha256:
        path.unlink()
        raise InputError(f"{url} did not give the published file; try again, or {_LAYOUT}")
