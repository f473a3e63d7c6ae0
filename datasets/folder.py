"""Your own videos and pictures: a tree of folders, any tree with a pattern, or a manifest."""

from pathlib import Path

from marn_jax.datasets.base import FaceDataset, Medium
from marn_jax.datasets.manifest import read_manifest
from marn_jax.datasets.trees import list_tree
from marn_jax.errors import InputError


class Folder(FaceDataset):
    """Videos, folders of frames and stills, each under its subject."""

    instructions = (
        "set data.path to a CSV manifest, or to a folder of subject/video.mp4, "
        "subject/clip/frame.jpg and subject/still.jpg"
    )
    is_typed_by_hand = True

    def find_root(self, path: Path | None) -> Path:
        if not (path and path.exists()):
            raise InputError(f"no data at {path or 'data.path'}; {self.instructions}")
        return path

    def list_media(self) -> list[Medium]:
        if self.root.is_file():
            return read_manifest(self.root)
        media, self.passed_over = list_tree(self.root, self.settings.pattern)
        if not media:
            matching = f" that match {self.settings.pattern!r}" if self.settings.pattern else ""
            raise InputError(f"no videos or pictures in {self.root}{matching}; {self.instructions}")
        return media
