"""The media in a tree of folders: under their subjects, or wherever a pattern says."""

import os
import re
from collections import Counter
from pathlib import Path

from marn_jax.datasets.headers import mistaken_column
from marn_jax.datasets.medium import FOOTAGE, FileTypes, Medium
from marn_jax.errors import InputError
from marn_jax.faces.formats import by_number
from marn_jax.features.media import KINDS, SPLIT_SPELLINGS, SPLITS, spelt_as

_FIELDS = {"subject", "split", "kind", "source", "frame"}


def list_tree(
    root: Path, pattern: str, types: FileTypes = FOOTAGE
) -> tuple[list[Medium], dict[str, int]]:
    """The media, and how many files of each suffix were passed over."""
    files = files_below(root)
    paths = [path for path in files if types.is_media(path)]
    media = by_pattern(root, paths, pattern, types) if pattern else _by_subject(root, paths, types)
    listed = {file for medium in media for file in medium.files}
    unlisted = (path.suffix.lower() for path in files if root / path not in listed)
    return media, dict(Counter(suffix or "no suffix" for suffix in unlisted).most_common())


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


def by_pattern(
    root: Path, paths: list[Path], pattern: str, types: FileTypes = FOOTAGE
) -> list[Medium]:
    """Pictures that differ only in `{frame}` are one video. Other fields become columns."""
    expression = _compile(pattern)
    groups: dict[str, tuple[dict[str, str], list[Path]]] = {}
    for path in paths:
        text = path.as_posix()
        if match := expression.fullmatch(text):
            fields = match.groupdict()
            if fields.pop("frame", None) is not None and types.may_be_frame(root / path):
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
            spelt_as("kind", fields.pop("kind", "") or _kind_of(files[0], types), KINDS),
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


def _by_subject(root: Path, paths: list[Path], types: FileTypes) -> list[Medium]:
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
            depth > 2
            and types.may_be_frame(root / path)
            and (path.parent in groups or types.is_still(root / path))
        )
        groups.setdefault(path.parent if is_frame else path, []).append(root / path)
    return [
        Medium(
            name.as_posix(),
            name.parts[has_splits],
            _kind_of(files[0], types) if files[0] == root / name else "video",
            tuple(files),
            spelt_as("split", name.parts[0], SPLITS) if has_splits else "",
        )
        for name, files in groups.items()
    ]


def _kind_of(file: Path, types: FileTypes) -> str:
    return "still" if types.is_still(file) else "video"


def _refuse(error: OSError) -> None:
    raise error
