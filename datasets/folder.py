"""Your own videos and pictures: a tree of folders, any tree with a pattern, or a manifest."""

import os
import re
from collections import Counter
from pathlib import Path

import tensorflow_datasets as tfds

from marn_jax.datasets.base import FaceDataset, Medium
from marn_jax.datasets.headers import mistaken_column
from marn_jax.datasets.manifest import read_manifest
from marn_jax.errors import InputError
from marn_jax.faces.formats import by_number, is_media, is_picture
from marn_jax.faces.stills import is_still
from marn_jax.features.media import KINDS, SPLIT_SPELLINGS, SPLITS, spelt_as

_FIELDS = {"subject", "split", "kind", "source", "frame"}


class Folder(FaceDataset):
    """Videos, folders of frames and stills, each under its subject."""

    VERSION = tfds.core.Version("1.0.0")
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
        files = files_below(self.root)
        paths = [path for path in files if is_media(path)]
        media = (
            by_pattern(self.root, paths, self.settings.pattern)
            if self.settings.pattern
            else _by_subject(self.root, paths)
        )
        if not media:
            matching = f" that match {self.settings.pattern!r}" if self.settings.pattern else ""
            raise InputError(f"no videos or pictures in {self.root}{matching}; {self.instructions}")
        listed = {file for medium in media for file in medium.files}
        unlisted = (path.suffix.lower() for path in files if self.root / path not in listed)
        self.passed_over = dict(Counter(suffix or "no suffix" for suffix in unlisted).most_common())
        return media


def files_below(root: Path) -> list[Path]:
    """Every file that is not hidden, relative to `root`, in order of number. Links are followed."""
    found = []
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_refuse):
        here = Path(folder)
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__MACOSX", "@eaDir"))
            and not here.resolve().is_relative_to((here / name).resolve())  # A link in a circle.
        ]
        found += [here.relative_to(root) / name for name in names if not name.startswith(".")]
    return sorted(found, key=by_number)


def by_pattern(root: Path, paths: list[Path], pattern: str) -> list[Medium]:
    """Pictures that differ only in `{frame}` are one video. Other fields become columns."""
    expression = _compile(pattern)
    groups: dict[str, tuple[dict[str, str], list[Path]]] = {}
    for path in paths:
        text = path.as_posix()
        if match := expression.fullmatch(text):
            fields = match.groupdict()
            if fields.pop("frame", None) is not None and is_picture(path):
                text = f"{text[: match.start('frame')]}*{text[match.end('frame') :]}"
                fields.setdefault("kind", "video")
            groups.setdefault(text, (fields, []))[1].append(root / path)
    for name in expression.groupindex.keys() - _FIELDS:
        values = {fields[name] for fields, _ in groups.values()}
        if mistake := mistaken_column(name, values, _FIELDS - expression.groupindex.keys()):
            raise InputError(f"in data.pattern, {mistake}")
    return [
        Medium(
            name,
            fields.pop("subject"),
            spelt_as("kind", fields.pop("kind", "") or _kind_of(files[0]), KINDS),
            tuple(files),
            spelt_as("split", fields.pop("split"), SPLITS) if "split" in fields else "",
            fields.pop("source", ""),
            fields,
        )
        for name, (fields, files) in groups.items()
    ]


def _compile(pattern: str) -> re.Pattern[str]:
    if "{subject}" not in pattern:
        raise InputError(
            f"data.pattern {pattern!r} must hold {{subject}}, "
            f"as in {{subject}}/{{clip}}/{{frame}}.jpg"
        )
    seen = set()

    def translate(token: str) -> str:
        name = token[1:-1]
        if not (token.startswith("{") and name.isidentifier()):
            return {"*": "[^/]*?", "**/": "(?:[^/]+/)*"}.get(token, re.escape(token))
        if name in seen:
            return f"(?P={name})"
        seen.add(name)
        # Where a name could be cut in several places, the frame is the last part of it.
        return f"(?P<{name}>[^/]+{'?' if name == 'frame' else ''})"

    return re.compile(
        "".join(map(translate, re.split(r"(\{\w+\}|\*\*/|\*)", pattern))), re.IGNORECASE
    )


def _by_subject(root: Path, paths: list[Path]) -> list[Medium]:
    """The tree may start with folders named train, validation and test."""
    has_splits = all(path.parts[0].lower() in SPLIT_SPELLINGS for path in paths)
    groups: dict[Path, list[Path]] = {}
    for path in paths:
        depth = len(path.parts) - has_splits
        if depth < 2:
            raise InputError(
                f"{root / path} is in no subject's folder; move it into one, or set data.pattern"
            )
        # Opening every frame of a large tree would be slow, so a folder's first file speaks for it.
        is_frame = (
            depth > 2 and is_picture(path) and (path.parent in groups or is_still(root / path))
        )
        groups.setdefault(path.parent if is_frame else path, []).append(root / path)
    return [
        Medium(
            name.as_posix(),
            name.parts[has_splits],
            _kind_of(files[0]) if files[0] == root / name else "video",
            tuple(files),
            spelt_as("split", name.parts[0], SPLITS) if has_splits else "",
        )
        for name, files in groups.items()
    ]


def _kind_of(file: Path) -> str:
    return "still" if is_still(file) else "video"


def _refuse(error: OSError) -> None:
    raise error
