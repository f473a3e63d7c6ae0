"""The highest impostor and lowest genuine pairs: as a list, and as a sheet of their faces."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from marn_jax.evaluation.outcome import WorstPairs
from marn_jax.reporting.results import Rows
from marn_jax.reporting.tables import Table, csv_text, score_value

_SIDE = 96  # Pixels.
_NAME_WIDTH, _NAME_LINES = 14, 3
_COLUMNS = "kind place first first_subject second second_subject score"


def packed_faces(sides: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Each side's crops as `WorstPairs.faces`, so that a report needs no data."""
    height, width = sides[0][0].shape[:2]
    sheet = Image.fromarray(np.vstack([np.hstack(crops) for crops in sides]))
    size = (round(_SIDE * width / height) * len(sides[0]), _SIDE * len(sides))
    sheet.resize(size).save(file := io.BytesIO(), "JPEG", quality=90)
    return np.frombuffer(file.getvalue(), np.uint8)


def worst_pairs_csv(rows: Rows) -> str:
    """Empty if no result has any."""
    lines = [
        [protocol, row, result.training["seed"], *line]
        for row, results in rows.items()
        for result in results
        for protocol, outcome in result.outcomes.items()
        if outcome.worst
        for line in _lines(outcome.worst)
    ]
    return csv_text([["protocol", "method", "seed", *_COLUMNS.split()], *lines]) if lines else ""


def worst_pairs_table(title: str, worst: WorstPairs) -> Table:
    body = [
        [f"{kind} {place}", f"{first} ({one})", f"{second} ({other})", _score_text(score)]
        for kind, place, first, one, second, other, score in _lines(worst)
    ]
    return Table(title, ["Pair", "First (subject)", "Second (subject)", "Score"], body)


def draw_worst_pairs(path: Path, title: str, worst: WorstPairs) -> None:
    from marn_jax.reporting.figures import PAGE, new_figure  # Scoring needs no Matplotlib.

    sheet = np.asarray(Image.open(io.BytesIO(worst.faces.tobytes())))
    faces = [np.hsplit(side, len(worst.scores)) for side in np.vsplit(sheet, 2)]
    kinds = {"Highest impostor scores": ~worst.same, "Lowest genuine scores": worst.same}
    kinds = {heading: np.flatnonzero(own) for heading, own in kinds.items() if own.any()}
    across = max(8, *map(len, kinds.values()))
    half = 0.42 * min(faces[0][0].shape[1] / faces[0][0].shape[0], 1)
    with new_figure(path, PAGE, 2.85 * len(kinds), title) as figure:
        panels = figure.subplots(len(kinds), squeeze=False)[:, 0]
        for axes, (heading, pairs) in zip(panels, kinds.items(), strict=True):
            for x, pair in enumerate(pairs):
                axes.text(x, 0.05, _score_text(worst.scores[pair]), ha="center", weight="bold")
                for side, top in enumerate((0, -1.5)):
                    box = (x - half, x + half, top - 0.84, top)
                    axes.imshow(faces[side][pair], extent=box, interpolation="none")
                    name = _name(worst.subjects[side, pair], worst.names[side, pair])
                    axes.text(x, top - 0.88, name, ha="center", va="top", size=6)
            axes.set(xlim=(-0.5, across - 0.5), ylim=(-3, 0.2), title=heading)
            axes.set_axis_off()


def _lines(worst: WorstPairs) -> list[list[Any]]:
    return [
        [
            "genuine" if same else "impostor",
            int(np.sum(worst.same[: pair + 1] == same)),
            *(str(each[side, pair]) for side in (0, 1) for each in (worst.names, worst.subjects)),
            score_value(worst.scores[pair]),
        ]
        for pair, same in enumerate(worst.same)
    ]


def _score_text(score: float) -> str:
    return f"{score:.3f}" if abs(score) < 10 else f"{score:.1f}"


def _name(subject: str, name: str) -> str:
    """The end of a long name tells most. The subject is left out where the name shows it."""
    lines = [""]
    for word in re.findall(rf"[^\W_]{{1,{_NAME_WIDTH - 1}}}[\W_]?|.", name):
        if len(lines[-1] + word) > _NAME_WIDTH:
            lines.append("")
        lines[-1] += word
    if len(lines) > _NAME_LINES:
        lines = [f"…{lines[-_NAME_LINES]}", *lines[1 - _NAME_LINES :]]
    if not "".join(lines).startswith(subject):
        fits = len(subject) <= _NAME_WIDTH
        lines.insert(0, subject if fits else subject[: _NAME_WIDTH - 1] + "…")
    return "\n".join(lines)
