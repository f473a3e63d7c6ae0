"""A table of text, written as Markdown, LaTeX or CSV. Whatever a cell holds stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from marn_jax.reporting.latex import latex_floats


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]  # The first column is a label; the others are figures.
    counts: str = ""  # What the figures rest on.
    best: frozenset[tuple[int, int]] = frozenset()  # The rows and columns of values in bold.
    name: str = "results"  # Of its file, and in its LaTeX label.

    def markdown(self) -> str:
        cells = [[markdown_text(cell) for cell in row] for row in self.rows]
        for row, column in self.best:
            cells[row][column] = re.sub(r"^\S+", r"**\g<0>**", cells[row][column])
        head, *body = _aligned([list(map(markdown_text, self.header)), *cells])
        rule = ["-" * len(head[0])] + ["-" * (len(cell) - 1) + ":" for cell in head[1:]]
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
        below = [markdown_text(self.counts), ""] if self.counts else []
        return "\n".join([f"### {markdown_text(self.title)}", "", *lines, "", *below])

    def plain(self) -> str:
        rows = _aligned([[_one_line(cell) for cell in row] for row in (self.header, *self.rows)])
        title = _one_line(": ".join(filter(None, [self.title, self.counts])))
        return "\n".join([title, *("  " + "   ".join(row).rstrip() for row in rows), ""])

    def latex(self, note: str, foot: str = "") -> str:
        """`note` ends the caption, and `foot` goes under the table. Needs booktabs and graphicx."""
        return latex_floats(
            [list(map(_one_line, row)) for row in (self.header, *self.rows)],
            self.best,
            _one_line(f"{self.title}. {note}"),
            self.name,
            _one_line(f"{self.counts} {foot}"),
        )


def markdown_text(text: str) -> str:
    # An underscore inside a word is already literal, and a bracket alone makes no link.
    return re.sub(
        r"[\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]", r"\\\g<0>", _one_line(text)
    )


def score_value(score: float) -> float:
    """To nine digits, which keep any two float32 scores apart and in order."""
    return float(f"{score:.9g}")


def csv_text(rows: Iterable[Sequence[str | float | None]]) -> str:
    """A spreadsheet would run text that starts like a formula, so such text gains an apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [
            re.sub(r"^(?=[=+\-@])", "'", _one_line(cell)) if isinstance(cell, str) else cell
            for cell in row
        ]
        for row in rows
    )
    return buffer.getvalue()


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _aligned(rows: list[list[str]]) -> list[list[str]]:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in rows
    ]
