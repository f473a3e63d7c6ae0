"""Where things are cached, how they are identified, and how they are written whole."""

import errno
import hashlib
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from marn_jax.errors import DamagedError, InputError


def cache_folder() -> Path:
    """The home of prepared data, features and compiled programs."""
    return Path(os.environ.get("MARN_CACHE") or "~/.cache/marn-jax").expanduser()


def bucket_path(*parts: str) -> str | None:
    """A place below `MARN_BUCKET`, such as gs://bucket/marn, for what TFDS and Orbax write."""
    root = os.environ.get("MARN_BUCKET", "").rstrip("/")
    return "/".join([root, *parts]) if root else None


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_whole_archive(path: Path) -> bool:
    """Whether an uncompressed `.npz` is there, and matches its own checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except FileNotFoundError, zipfile.error:
        return False


def fingerprint(description: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Names the folder of a full disk, which the error of a failed write does not."""
    try:
        yield
    except (OSError, RuntimeError) as error:  # ArrayRecord raises the second.
        reasons = map(os.strerror, (errno.ENOSPC, errno.EDQUOT))
        if reason := next((reason for reason in reasons if reason in str(error)), None):
            is_cache = folder.is_relative_to(cache_folder())
            advice = "set MARN_CACHE to another folder" if is_cache else "choose another folder"
            raise InputError(
                f"{folder} is full ({reason}); free some space, or {advice}"
            ) from error
        raise


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears under its name only once it is complete."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with writing_in(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path, newest_format: int, *keys: str) -> dict[str, Any]:
    """One of our records, which must have `keys`, and a format that this release knows."""
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged or was not written by marn-jax") from error
    if version > newest_format:
        raise InputError(
            f"{path} has format {version}, and this release reads up to {newest_format}; "
            "upgrade marn-jax"
        )
    if lacking := [key for key in keys if key not in record]:
        raise DamagedError(f"{path} is damaged: it has no {lacking[0]!r}")
    return record


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Holds a folder against other processes; one that comes second waits its turn."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        yield
