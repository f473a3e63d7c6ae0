"""A dataset's entry, before it is read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from marn_jax.faces.footage import Marks
from marn_jax.faces.formats import files_of, is_media, is_picture
from marn_jax.faces.stills import is_still


@dataclass(frozen=True)
class Medium:
    """One video or still of one subject, before it is read."""

    name: str
    subject: str
    kind: str
    files: tuple[Path, ...]
    split: str = ""
    source: str = ""  # Its own name, unless it shares its origin with another medium.
    columns: dict[str, str] = field(default_factory=dict)
    marks: Marks | None = None


class FileTypes(NamedTuple):
    """What a tree or a manifest asks of its files: videos and pictures, or their embeddings."""

    is_media: Callable[[Path], bool] = is_media
    may_be_frame: Callable[[Path], bool] = is_picture
    is_still: Callable[[Path], bool] = is_still
    files_of: Callable[[Path], list[Path]] = files_of  # A folder's frames, or the file itself.


FOOTAGE = FileTypes()
