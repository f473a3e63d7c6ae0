"""CSV files as people save them: any usual separator or letter case, empty rows, a title on top."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.errors import InputError

_ALIASES = {"w": "width", "h": "height", "file": "path", "filename": "path"}
_BOX = ("x", "y", "width", "height")
BOX_COLUMNS = ("box", *_BOX)


@dataclass(frozen=True)
class Row:
    """The cells of one line, by lower-case column name. An absent cell reads as empty."""

    file: Path
    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, message: str) -> InputError:
        return InputError(f"{self.file}, line {self.line}: {message}")

    def number(self, column: str) -> float:
        text = self[column]
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
            raise self.error(
                f"{column} {text!r} could be a thousand or a decimal; write it without the comma"
            )
        return self._parse(column, text.replace(",", "."))

    def whole_number(self, column: str) -> int:
        value = self.number(column)
        if value < 0 or value % 1 or value > 2**31:
            raise self.error(f"{column} must be a whole number from 0, not {self[column]!r}")
        return int(value)

    def numbers(self, column: str, count: int) -> np.ndarray:
        parts = re.findall(r"[^\s,;()\[\]]+", self[column])
        if len(parts) != count:
            raise self.error(
                f"{column} must be {count} numbers with decimal points, not {self[column]!r}"
            )
        return np.array([self._parse(column, part) for part in parts])

    def box(self) -> np.ndarray | None:
        """Left, top, right and bottom, from "x y width height" in one column or in four."""
        if not any(self[column] for column in BOX_COLUMNS):
            return None
        x, y, width, height = self.numbers("box", 4) if self["box"] else map(self.number, _BOX)
        if min(width, height) <= 0:
            raise self.error("a box is x, y, width and height, and its sides must be above 0")
        return np.array([x, y, x + width, y + height])

    def path(self) -> str:
        """Backslashes are Windows' separators, unless the path starts as only Unix's do."""
        text = self["path"]
        return text if text.startswith("/") else text.replace("\\", "/").removeprefix("./")

    def _parse(self, column: str, text: str) -> float:
        try:
            value = float(text.replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} must be a number, not {self[column]!r}")
        return value


def read_rows(
    path: Path, required: Sequence[str], stand_ins: Mapping[str, str] | None = None
) -> Iterator[Row]:
    """The rows below the first line that names all the `required` columns.

    A column in `stand_ins` is read under the name given there, if no other has that name.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    try:
        lines, header = _find_header(path, text, required, stand_ins or {})
        for cells in lines:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or _column_names(cells, stand_ins or {}) == header:
                continue
            row = Row(
                path,
                lines.line_num,
                {
                    k: v if k == "path" else plain_text(v)
                    for k, v in zip(header, cells, strict=False)
                    if k
                },
            )
            if any(cells[len(header) :]):
                raise row.error(
                    "more cells than columns; put quotes around a cell that holds the separator"
                )
            if blank := [column for column in required if not row[column]]:
                raise row.error(f"{blank[0]} is empty; fill it in, or remove the line")
            yield row
    except csv.Error as error:
        raise InputError(f"{path} is not a readable CSV file: {error}") from error


def _find_header(
    path: Path, text: str, required: Sequence[str], stand_ins: Mapping[str, str]
) -> tuple[Any, list[str]]:
    found = []
    for separator in ",;\t|":
        lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for cells in islice(lines, 100):
            header = _column_names(cells, stand_ins)
            if set(required) <= set(header):
                found.append((lines, header))
                break
    if not found:
        raise InputError(f"{path} needs a header line with the columns {', '.join(required)}")
    lines, header = max(found, key=lambda each: len(each[1]))
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}; rename one")
    return lines, header


def _column_names(cells: list[str], stand_ins: Mapping[str, str]) -> list[str]:
    names = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]
    aliases = _ALIASES | {name: other for name, other in stand_ins.items() if other not in names}
    return [aliases.get(name, name) for name in names]


def plain_text(text: str) -> str:
    """One spelling of what looks the same, so that a no-break space does not make a new person."""
    return " ".join(unicodedata.normalize("NFKC", text).split())
