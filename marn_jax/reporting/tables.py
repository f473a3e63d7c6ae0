"""A table of text, written as Markdown, LaTeX or CSV. Whatever a cell holds stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_LATEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row these would be read as arguments of the line break before them.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]  # The first column is a label; the others are figures.
    counts: str = ""  # What the figures rest on.

    def markdown(self) -> str:
        head, *body = _aligned(
            [[markdown_text(cell) for cell in row] for row in (self.header, *self.rows)]
        )
        rule = ["-" * len(head[0])] + ["-" * (len(cell) - 1) + ":" for cell in head[1:]]
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
        below = [markdown_text(self.counts), ""] if self.counts else []
        return "\n".join([f"### {markdown_text(self.title)}", "", *lines, "", *below])

    def plain(self) -> str:
        rows = _aligned([[_one_line(cell) for cell in row] for row in (self.header, *self.rows)])
        title = _one_line(": ".join(filter(None, [self.title, self.counts])))
        return "\n".join([title, *("  " + "   ".join(row).rstrip() for row in rows), ""])

    def latex(self, note: str) -> str:
        """Needs the packages booktabs and graphicx. A wide table shrinks to fit the line."""
        head, *body = (
            " & ".join(map(latex_text, row)) + r" \\" for row in (self.header, *self.rows)
        )
        lines = [
            r"\begin{table}[ht]",
            r"\centering",
            rf"\caption{{{latex_text(f'{self.title}. {self.counts} {note}')}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def markdown_text(text: str) -> str:
    # An underscore inside a word is already literal, and a bracket alone makes no link.
    return re.sub(
        r"[\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]", r"\\\g<0>", _one_line(text)
    )


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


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
    return [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows]
