"""Media listed in a CSV manifest. docs/own-data.md gives its columns."""

from pathlib import Path

import numpy as np

from marn_jax.datasets.headers import PLURALS, mistaken_column
from marn_jax.datasets.medium import FOOTAGE, FileTypes, Medium
from marn_jax.datasets.spreadsheet import BOX_COLUMNS, Row, read_rows
from marn_jax.errors import InputError
from marn_jax.faces.footage import Marks
from marn_jax.faces.formats import by_number, is_picture
from marn_jax.features.media import KINDS, SPLITS, spelt_as

_KNOWN = {"path", "subject", "split", "kind", "source", "clip", "frame", "landmarks", *BOX_COLUMNS}


def read_manifest(path: Path, types: FileTypes = FOOTAGE) -> list[Medium]:
    """Rows of one subject join into one medium if they share a `clip`, or else a `path`."""
    rows = read_rows(path, ("path", "subject"), PLURALS | {"person": "subject"})
    return media_of_rows(list(rows), path, types)


def media_of_rows(rows: list[Row], path: Path, types: FileTypes = FOOTAGE) -> list[Medium]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["subject"], row["clip"] or row.path()), []).append(row)
    if not groups:
        raise InputError(f"{path} lists no media")
    given = dict.fromkeys(name for row in rows for name in row.cells)
    absent = {"split", "kind", "source", "clip", "frame", "landmarks", "box"} - given.keys()
    absent -= {"box"} if "x" in given else set()
    for name in (name for name in given if name not in _KNOWN):
        if mistake := mistaken_column(name, {row[name] for row in rows}, absent):
            raise InputError(f"{path}: the column {mistake}")
    return [
        _medium(f"{subject}:{name}", groups[subject, name], types)
        for subject, name in sorted(groups, key=lambda key: by_number(":".join(key)))
    ]


def _medium(name: str, rows: list[Row], types: FileTypes) -> Medium:
    def order(row: Row) -> tuple[int, list[tuple[int, str]]]:
        return row.whole_number("frame") if row["frame"] else -1, by_number(row.path())

    rows = sorted(rows, key=order)
    first, seen = rows[0], set()
    for row in rows:
        if (row.path(), order(row)[0]) in seen:
            remedy = "another subject or frame" if row["frame"] else "a frame"
            raise row.error(
                f"{row.path()} is listed twice for {row['subject']}; "
                f"remove one, or give it {remedy}"
            )
        seen.add((row.path(), order(row)[0]))
        for column in ("split", "kind", "source"):
            if row[column].lower() != first[column].lower():
                raise row.error(f"{column} differs from line {first.line}, which is the same clip")
    paths = list(dict.fromkeys(first.file.parent / row.path() for row in rows))
    if len(paths) > 1 and not all(map(types.may_be_frame, paths)):
        raise first.error(f"clip {first['clip']!r} must be one video file, or pictures only")
    files = paths if len(paths) > 1 else types.files_of(paths[0])
    frames = None
    if len(paths) > 1:
        places = {path: place for place, path in enumerate(paths)}
        frames = np.array([places[first.file.parent / row.path()] for row in rows])
    elif first["frame"] and not types.is_still(paths[0]):
        frames = np.array([row.whole_number("frame") for row in rows])
    is_alone = len(rows) == 1 and not first["clip"] and types.is_still(paths[0])
    try:
        kind = spelt_as("kind", first["kind"] or ("still" if is_alone else "video"), KINDS)
        split = first["split"] and spelt_as("split", first["split"], SPLITS)
    except InputError as error:
        raise first.error(str(error)) from error
    columns = {
        column: value if all(row[column] == value for row in rows) else "mixed"
        for column, value in first.cells.items()
        if column not in _KNOWN
    }
    source = first["source"] or (first.path() if len(paths) == 1 else name)
    return Medium(
        name, first["subject"], kind, tuple(files), split, source, columns, _marks(rows, frames)
    )


def _marks(rows: list[Row], frames: np.ndarray | None) -> Marks | None:
    given: list[np.ndarray | None] = []
    for column, values in (
        ("box", [row.box() for row in rows]),
        (
            "landmarks",
            [
                row.numbers("landmarks", 10).reshape(5, 2) if row["landmarks"] else None
                for row in rows
            ],
        ),
    ):
        lacking = [row for row, value in zip(rows, values, strict=True) if value is None]
        if 0 < len(lacking) < len(rows):
            raise lacking[0].error(
                f"no {column}, though other rows of this clip have one; fill it in"
            )
        given.append(None if lacking else np.array(values))
    if any(values is not None for values in given):
        if frames is None and len(rows) > 1:
            raise rows[0].error("frame is empty, though other rows of this video have one")
        return Marks(frames, *given)
    if frames is not None and not is_picture(Path(rows[0].path())):
        raise rows[0].error(
            "a frame of a video needs a box or landmarks; give one, or drop the frame"
        )
    return None
