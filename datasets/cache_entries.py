"""A prepared dataset's folder in the cache: its name, and whether it is still whole."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marn_jax.digests import file_digests
from marn_jax.errors import DamagedError
from marn_jax.faces.cues import READER_CUES
from marn_jax.faces.footage import Marks
from marn_jax.features.protocols import digest
from marn_jax.files import cache_folder, exclusive, fingerprint, read_json, write_json, write_text

if TYPE_CHECKING:
    from marn_jax.datasets.base import FaceDataset, Medium

FORMAT = 1


def key_of(dataset: FaceDataset) -> str:
    """From all that is in the packed records, and so no split, source or breakdown column."""
    media = zip(dataset.listing, dataset.contents, strict=True)
    listed = [fingerprint([m.name, m.subject, m.kind, content]) for m, content in media]
    key = _named(dataset, [*listed, *READER_CUES])
    if dataset.settings.reader > 1:
        return key
    # Release 0.1.0 knew files by name, size and time. Its entry serves the first content to ask.
    former = _named(dataset, [fingerprint(_stamped(medium)) for medium in dataset.listing])
    claim = cache_folder() / "claims" / former
    if not claim.exists():
        write_text(claim, key)
    return former if claim.read_text() == key else key


def marks_digests(marks: Marks | None) -> list[str] | None:
    return [digest(values) for values in vars(marks).values()] if marks else None


def vouch_for(folder: Path) -> None:
    """Records the hash of every file of a finished entry."""
    parts = [
        file for part in _packed(folder) for file in (part, *part.rglob("*")) if file.is_file()
    ]
    digests = {str(p.relative_to(folder)): each for p, each in file_digests(parts, folder).items()}
    write_json(folder / "parts.json", {"format": FORMAT, "digests": digests})


def discard_if_damaged(folder: Path, is_first_release: bool) -> None:
    """Media that are cut but not yet packed stay. Release 0.1.0 kept no hashes."""
    if (folder / "parts.json").exists() or (_packed(folder) and not is_first_release):
        with exclusive(folder):
            for path in () if _is_whole(folder) else _packed(folder):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _packed(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.name != "crops"]


def _is_whole(folder: Path) -> bool:
    try:
        parts = read_json(folder / "parts.json", FORMAT, "digests")["digests"]
    except FileNotFoundError, DamagedError:
        return False
    expected = {folder / name: each for name, each in parts.items()}
    return file_digests(list(expected), folder) == expected


def _named(dataset: FaceDataset, media: list[str]) -> str:
    return f"{dataset.name}-{fingerprint(dataset.recipe() | {'media': media})}"


def _stamped(medium: Medium) -> dict[str, Any]:
    def stamp(path: Path) -> list[Any]:
        status = path.stat() if path.exists() else None
        return [path.name, status and status.st_size, status and status.st_mtime_ns]

    described = vars(medium) | {"files": list(map(stamp, medium.files))}
    del described["marks"]
    return described | {"marks": marks_digests(medium.marks)} if medium.marks else described
