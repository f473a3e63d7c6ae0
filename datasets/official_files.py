"""Reading the tables that datasets ship, which can run to millions of rows."""

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.errors import InputError

# name -> its position where the header does not name it (None: it must), and its type
Columns = Mapping[str, tuple[int | None, Callable[[str], Any]]]


def read_columns(
    path: Path, columns: Columns, header: bool = True, overrides: Sequence[str] = ()
) -> Iterator[list[Any]]:
    """The chosen columns of each row. `overrides` are the user's "NAME=position", from 0."""
    if not path.is_file():
        raise InputError(f"{path} is missing from this copy of the dataset; restore it")
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = csv.reader(file, skipinitialspace=True)
        names = [name.strip().upper() for name in next(lines, [])] if header else []
        places = {
            name: names.index(name) if name in names else at for name, (at, _) in columns.items()
        }
        for override in overrides:
            name, _, position = override.upper().partition("=")
            if name not in columns or not position.isdecimal():
                raise InputError(
                    f"data.columns takes NAME=position, for the names {', '.join(columns)}"
                )
            places[name] = int(position)
        readers = []
        for name, at in places.items():
            if at is None:
                raise InputError(
                    f"{path} has no column {name}; give its position as data.columns={name}=N"
                )
            readers.append((at, columns[name][1]))
        try:
            for cells in lines:
                if any(cells):
                    yield [kind(cells[at].strip()) for at, kind in readers]
        except (ValueError, IndexError, csv.Error) as error:
            wanted = ", ".join(f"{name} at {at}" for name, at in places.items())
            raise InputError(
                f"{path}, line {lines.line_num}: expected {wanted} ({error})"
            ) from error


def header_of(path: Path) -> set[str]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {name.strip().upper() for name in next(csv.reader(file), [])}


def slashes(path: str) -> str:
    return path.replace("\\", "/")


def corners(sized: Any, centred: bool = False) -> np.ndarray:
    """`[n, 4]` boxes from x, y, width and height, where (x, y) is the top left or the centre."""
    boxes = np.asarray(sized, np.float32).reshape(-1, 4)
    top_left = boxes[:, :2] - centred * boxes[:, 2:] / 2
    return np.hstack([top_left, top_left + boxes[:, 2:]])


def largest_of_each_frame(frames: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One box for each frame, in order of frame."""
    order = np.lexsort((boxes[:, 1] - boxes[:, 3], frames))
    distinct, first = np.unique(frames[order], return_index=True)
    return distinct.astype(int), boxes[order[first]]
