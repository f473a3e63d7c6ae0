"""Curves: ROC, CMC, open set, the number of modes, and robustness."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marn_jax.files import atomic_write

# row -> one `[2, points]` curve for each seed
Curves = dict[str, list[np.ndarray]]

# name: x label, y label, whether x is logarithmic
_AXES = {
    "cmc": ("rank", "identified (%)", False),
    "open_set": ("false positive identification rate", "TPIR (%)", True),
    "roc": ("false accept rate", "true accept rate (%)", True),
    "duplicated": ("share that copies the worst frame", "rank-1 (%)", False),
    "wrong_person": ("share added from the wrong person", "rank-1 (%)", False),
    "shuffled": ("share of frames shuffled", "rank-1 (%)", False),
    "length": ("frames (repeated beyond the clip's own)", "rank-1 (%)", True),
}


@contextmanager
def new_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure that is saved on leaving. Labels are plain text, whatever they hold."""
    style = {
        "text.parse_math": False,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:] or "png", dpi=110)


def draw_curves(path: Path, title: str, panels: dict[str, Curves], reference: str) -> None:
    """One panel for each kind of curve, and in each a line for each row: its mean over seeds."""
    names = [name for name in _AXES if panels.get(name)]
    rows = list(dict.fromkeys(row for name in names for row in panels[name]))
    with new_figure(path, 3.4 * len(names) + 2, max(3.4, 0.2 * len(rows) + 0.8)) as figure:
        lines = {}
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            for row, seeds in panels[name].items():
                x = seeds[0][0]
                y = np.mean([np.interp(x, *curve) for curve in seeds], axis=0)
                index = rows.index(row)
                style: dict[str, Any] = {
                    "color": f"C{index % 10}",
                    "linestyle": ("-", "--", ":")[index // 10 % 3],
                }
                style = {"color": "black", "linewidth": 2} if row == reference else style
                [lines[row]] = axes.plot(x, 100 * y, marker="." if len(x) < 12 else "", **style)
            label_axes(axes, *_AXES[name])
        figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
        figure.suptitle(title)


def draw_modes(path: Path, title: str, panels: dict[str, dict[str, np.ndarray]]) -> None:
    """A metric against K. Each series is `[4, n]`: K, the value and its interval's two ends."""
    with new_figure(path, 4 * len(panels), 3.4) as figure:
        for axes, (name, series) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
        ):
            for label, (modes, value, low, high) in series.items():
                [line] = axes.plot(modes, 100 * value, marker="o", label=label)
                axes.fill_between(modes, 100 * low, 100 * high, color=line.get_color(), alpha=0.12)
            label_axes(axes, "modes (K)", f"{name} (%)", logarithmic=True)
            axes.set_xticks(sorted({k for curve in series.values() for k in curve[0]}))
        axes.legend(frameon=False)
        figure.suptitle(title)


def label_axes(axes: Axes, x: str, y: str, logarithmic: bool = False) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    if logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.locator_params("x", numticks=5)
        axes.minorticks_off()
