"""A report's plots: curves, the number of modes, score histograms and training curves."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from marn_jax.reporting.figures import (
    COLUMN,
    PAGE,
    add_legend,
    keep_to_percent,
    label_axes,
    new_figure,
)

Curves = dict[str, list[np.ndarray]]  # row -> one `[2, points]` curve for each seed
Styles = dict[str, dict[str, Any]]  # row -> how its lines look

# name: x label, y label, whether x is logarithmic
_AXES = {
    "cmc": ("rank", "identified (%)", False),
    "open_set": ("false positive identification rate", "TPIR (%)", True),
    "roc": ("false accept rate", "true accept rate (%)", True),
    "duplicated": ("fraction that copies the worst frame", "rank-1 (%)", False),
    "wrong_person": ("fraction added from the wrong person", "rank-1 (%)", False),
    "shuffled": ("fraction of frames shuffled", "rank-1 (%)", False),
    "length": ("frames (repeated beyond the clip's own)", "rank-1 (%)", True),
}
_DASHES = ("-", "--", ":", "-.")


def line_styles(rows: Iterable[str], reference: str) -> Styles:
    """A row looks the same in every figure. The reference lies beneath any that equal it."""
    styles: Styles = {
        row: {"color": f"C{index % 10}", "linestyle": _DASHES[index // 10 % len(_DASHES)]}
        for index, row in enumerate(rows)
    }
    return styles | {reference: {"color": "black", "linewidth": 1.8, "zorder": 1.9}}


def draw_curves(path: Path, title: str, panels: dict[str, Curves], styles: Styles) -> None:
    """One panel for each kind of curve, and in each a line for each row: its mean over seeds."""
    names = [name for name in _AXES if panels.get(name)]
    with new_figure(path, *_size(len(names)), title) as figure:
        lines = {}
        for axes, name in zip(_panels(figure, len(names)), names, strict=True):
            for row, seeds in panels[name].items():
                x = seeds[0][0]
                y = np.mean([np.interp(x, *curve) for curve in seeds], axis=0)
                marker = "o" if len(x) < 12 else ""
                [lines[row]] = axes.plot(x, 100 * y, marker=marker, **styles[row])
            label_axes(axes, *_AXES[name])
            _end_at_the_data(axes)
            keep_to_percent(axes)
            if name == "cmc":
                last = int(axes.dataLim.x1)
                ranks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(1, last)
                axes.set_xticks([1, *(int(rank) for rank in ranks if 1 < rank <= last)])
        add_legend(figure, lines)


def draw_modes(
    path: Path,
    title: str,
    panels: dict[tuple[str, str], dict[str, np.ndarray]],
    baselines: dict[tuple[str, str], dict[str, float]],
) -> None:
    """A panel for each protocol and metric. A series is `[4, n]`: K, the value and its interval."""
    series_names = list(dict.fromkeys(name for each in panels.values() for name in each))
    flat = list(dict.fromkeys(name for each in baselines.values() for name in each))
    with new_figure(path, *_size(len(panels)), title) as figure:
        lines = {}
        for axes, (key, series) in zip(_panels(figure, len(panels)), panels.items(), strict=True):
            for label, (modes, value, low, high) in series.items():
                colour = f"C{series_names.index(label)}"
                [lines[label]] = axes.plot(modes, 100 * value, marker="o", color=colour)
                axes.fill_between(modes, 100 * low, 100 * high, color=colour, alpha=0.12, lw=0)
            ticks = sorted({k for curve in series.values() for k in curve[0]})
            for label, level in baselines[key].items():
                index = flat.index(label)
                style: dict[str, Any] = {"color": str(index // 3 % 3 * 0.3)}
                style["linestyle"] = _DASHES[1 + index % 3]
                ends = [ticks[0] / 1.1, ticks[-1] * 1.1]
                [lines[label]] = axes.plot(ends, [100 * level] * 2, **style)
            label_axes(axes, "modes (K)", f"{key[1]} (%)", logarithmic=True)
            axes.set(xticks=ticks, title=textwrap.fill(key[0], 30))
            keep_to_percent(axes)
        add_legend(figure, lines)


def draw_scores(path: Path, title: str, histograms: dict[str, np.ndarray]) -> None:
    """A panel for each row, on its own scale. Each is `Outcome.histogram`."""
    count = len(histograms)
    across = count if count < 4 else 3 if count in (5, 6, 9) else 4
    down = -(-count // across)
    with new_figure(path, COLUMN if count < 3 else PAGE, 1.3 * down + 0.3, title) as figure:
        steps = {}
        for place, (row, (edges, *fractions)) in enumerate(histograms.items(), 1):
            axes = figure.add_subplot(down, across, place, title=textwrap.fill(row, 22))
            for kind, own, colour in zip(("genuine", "impostor"), fractions, "01", strict=True):
                steps[kind] = axes.stairs(
                    100 * own[:-1], edges, fill=True, alpha=0.6, color=f"C{colour}"
                )
            axes.locator_params(nbins=3)
            keep_to_percent(axes)
            if place > count - across:
                axes.set_xlabel("score")
            if (place - 1) % across == 0:
                axes.set_ylabel("pairs (%)")
        add_legend(figure, steps)


def draw_training(path: Path, title: str, loss: Curves, validation: Curves, styles: Styles) -> None:
    """A line for each seed."""
    kinds = [
        ("training loss", loss, 1),
        ("validation score (%)", validation, 100),
    ]
    kinds = [kind for kind in kinds if kind[1]]
    with new_figure(path, *_size(len(kinds)), title) as figure:
        lines = {}
        for axes, (name, curves, scale) in zip(_panels(figure, len(kinds)), kinds, strict=True):
            for row, seeds in curves.items():
                for steps, values in seeds:
                    marker = "o" if len(steps) < 12 else ""
                    [lines[row]] = axes.plot(steps, scale * values, marker=marker, **styles[row])
            label_axes(axes, "step", name)
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
            axes.set_xlim(0, max(axes.dataLim.x1, 1) * 1.02)
            if curves is validation:
                keep_to_percent(axes)
            elif _differ_in_size(loss):
                axes.set_yscale("symlog")
                axes.autoscale(axis="y")
                axes.yaxis.set_major_formatter("{x:g}")
            elif axes.dataLim.y0 >= 0:  # A user's loss may be negative.
                axes.set_ylim(bottom=max(axes.get_ylim()[0], 0))
        add_legend(figure, lines)


def _differ_in_size(losses: Curves) -> bool:
    """Whether one row's loss, such as PFE's in the hundreds, would flatten another's."""
    sizes = [np.abs(values).max() for seeds in losses.values() for _, values in seeds]
    return max(sizes) > 20 * max(min(sizes), 1)


def _across(panels: int) -> int:
    return 2 if panels == 4 else min(panels, 3)


def _size(panels: int) -> tuple[float, float]:
    return COLUMN if panels == 1 else PAGE, 2.1 * -(-panels // _across(panels))


def _panels(figure: Figure, count: int) -> list[Axes]:
    across = _across(count)
    return [figure.add_subplot(-(-count // across), across, i + 1) for i in range(count)]


def _end_at_the_data(axes: Axes) -> None:
    """A margin would show ranks below 1, and rates past either end."""
    low, high = axes.dataLim.intervalx
    low = low if low < high else low / 2
    axes.set_xlim(low, high)
    if axes.get_xscale() == "log" and high < 100 * low:  # Too short for two powers of ten.
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 5 * low else "all"))
