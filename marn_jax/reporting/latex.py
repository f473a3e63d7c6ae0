"""Lays a table out for a two-column page: in a column, across the page, or in several parts."""

import re
from collections.abc import Collection
from typing import NamedTuple

_ESCAPES = {character: "\\" + character for character in "#$%&_{}"} | {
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
# In points. The column and page are those of `\documentclass[twocolumn]{article}`, and the
# letters Computer Modern's at 8 points. Conference styles have wider pages and narrower letters.
_COLUMN, _PAGE, _GAP, _LONGEST_LABEL, _LONGEST_WORD = 229, 469, 6, 150, 90
_LETTERS = (
    dict.fromkeys(" ,.:;'[]()-iljft", 2.7)
    | dict.fromkeys("ABCDEFGHKLNOPQRSTUVXYZ+=@%wm", 6.5)
    | dict.fromkeys("MW", 8.3)
)
_QUAD = 8.5
_LINES_PER_FLOAT = 50
_FLOATS_AT_ONCE = 16  # LaTeX can hold only so many before it must place them.
_ESTIMATE = re.compile(r"([+-]?[\d.]+)(?: \[([+-]?[\d.]+), ([+-]?[\d.]+)\])?")


class _Cell(NamedTuple):
    source: str
    width: float
    lines: int = 1


def latex_text(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in text)


def latex_floats(
    cells: list[list[str]], bold: Collection[tuple[int, int]], caption: str, label: str, foot: str
) -> str:
    """`cells` has the header first, and `bold` counts rows from below it. One line in each."""
    header, *rows = cells
    body = [
        [
            _wrapped(row[0], _LONGEST_LABEL, "t", "l"),
            *(_figure(text, (i, j) in bold) for j, text in enumerate(row[1:], 1)),
        ]
        for i, row in enumerate(rows)
    ]
    head = [
        _wrapped(text, max([0, *(row[j].width for row in body)]), "b", "r" if j else "l")
        for j, text in enumerate(header)
    ]
    widths = [max(cell.width for cell in column) + _GAP for column in zip(head, *body, strict=True)]

    floats: list[list[str]] = []
    room, parts = 0, _parts(widths)
    for columns in parts:
        for page in _pages(body):
            part = [[row[j] for j in (0, *columns)] for row in (head, *page)]
            lines = 2 + sum(max(cell.lines for cell in row) for row in part)
            if lines > room:
                floats.append([])
                room = _LINES_PER_FLOAT
            floats[-1].append(_tabular(part))
            room -= lines
    kind = "table" if sum(widths) - _GAP <= _COLUMN else "table*"
    line = _COLUMN if kind == "table" else _PAGE
    spare = min((line - sum(widths[j] for j in (0, *own))) / len(own) for own in parts)
    padding = int(_GAP + min(max(spare, 0), _GAP)) // 2
    return "\n".join(
        _float(kind, padding, tabulars, f"{caption} (Continued.)", f"{label}:{number}", foot)
        if number > 1
        else _float(kind, padding, tabulars, caption, label, foot)
        for number, tabulars in enumerate(floats, 1)
    )


def joined_floats(tables: list[str]) -> str:
    """Several tables as one file."""
    floats = re.findall(r"^\\begin\{table.*?^\\end\{table\*?\}\n", "".join(tables), re.S | re.M)
    starts = range(0, len(floats), _FLOATS_AT_ONCE)
    return "\n\\clearpage\n\n".join("\n".join(floats[i : i + _FLOATS_AT_ONCE]) for i in starts)


def _float(
    kind: str, padding: int, tabulars: list[str], caption: str, label: str, foot: str
) -> str:
    lines = [
        rf"\begin{{{kind}}}[tp]",
        r"\centering",
        rf"\caption{{{latex_text(caption)}}}",
        rf"\label{{tab:{label}}}",
        rf"\smallskip\footnotesize\setlength{{\tabcolsep}}{{{padding}pt}}",
        "\n\\par\\medskip\n".join(tabulars),
    ]
    if foot:
        lines.append(rf"\par\smallskip{{\scriptsize {latex_text(foot)}\par}}")
    return "\n".join([*lines, rf"\end{{{kind}}}", ""])


def _tabular(rows: list[list[_Cell]]) -> str:
    head, *body = (" & ".join(cell.source for cell in row) + r" \\" for row in rows)
    return "\n".join(
        [
            # It fits a two-column page as it is. This is for narrower, one-column ones.
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{@{{}}l{'r' * (len(rows[0]) - 1)}@{{}}}}",
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
        ]
    )


def _pages(rows: list[list[_Cell]]) -> list[list[list[_Cell]]]:
    pages: list[list[list[_Cell]]] = [[]]
    for row in rows:
        if pages[-1] and sum(each[0].lines for each in (*pages[-1], row)) > _LINES_PER_FLOAT - 5:
            pages.append([])
        pages[-1].append(row)
    return pages


def _parts(widths: list[float]) -> list[list[int]]:
    """The columns after the first, in as few and as even parts as fit the page beside it."""

    def packed(limit: float) -> list[list[int]]:
        parts: list[list[int]] = [[]]
        for column in range(1, len(widths)):
            if parts[-1] and sum(widths[j] for j in (0, *parts[-1], column)) - _GAP > limit:
                parts.append([])
            parts[-1].append(column)
        return parts

    fewest = len(packed(_PAGE))
    return next(p for p in map(packed, range(_COLUMN, _PAGE + 1)) if len(p) == fewest)


def _figure(text: str, is_bold: bool) -> _Cell:
    if not (match := _ESTIMATE.fullmatch(text)):
        return _Cell("--" if text == "-" else latex_text(text), _width(text))
    value, low, high = (number.replace("-", "$-$") for number in match.groups(""))
    source, width = value, _width(match[1].replace("-", "+"))
    if is_bold:
        source, width = rf"\textbf{{{value}}}", 1.15 * width
    if low:
        source += rf"\,{{\scriptsize[{low},\,{high}]}}"
        width += 3 + 0.92 * _width(f"[{match[2]},{match[3]}]".replace("-", "+"))
    return _Cell(source, width)


def _wrapped(text: str, width: float, anchor: str, align: str) -> _Cell:
    """Broken at spaces into lines of about `width`. A word is cut only if it is very long."""
    most = int(max(width, _LONGEST_WORD) / _width("0"))
    lines: list[str] = []
    for word in re.split(r" (?!FAR|FPIR|[@/])", text):  # "1% FAR" stays together.
        if lines and _width(f"{lines[-1]} {word}") <= max(width, *map(_width, lines)):
            lines[-1] += f" {word}"
        else:
            lines += [word[start : start + most] for start in range(0, len(word) or 1, most)]
    is_indented = align == "l" and len(lines) > 1  # So that a label's end is not taken for a row.
    source = (r"\\\quad " if is_indented else r"\\").join(map(latex_text, lines))
    if len(lines) > 1:
        source = rf"\begin{{tabular}}[{anchor}]{{@{{}}{align}@{{}}}}{source}\end{{tabular}}"
    return _Cell(source, max(map(_width, lines)) + (_QUAD if is_indented else 0), len(lines))


def _width(text: str) -> float:
    return sum(_LETTERS.get(character, 4.25) for character in text)
