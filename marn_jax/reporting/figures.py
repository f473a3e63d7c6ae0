"""What all figures share: a paper's sizes, saving, legends and axes that keep to their range."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marn_jax.files import atomic_write

COLUMN, PAGE = 3.2, 6.5  # Inches, of a two-column paper. Figures are drawn at their printed size.
_LETTERS_PER_INCH = 17
_LINE = 0.145  # Inches.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 8,
    **dict.fromkeys(("axes.titlesize", "figure.labelsize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 7),
    **dict.fromkeys(("legend.fontsize", "figure.titlesize"), 7),
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
}


@contextmanager
def new_figure(
    path: Path, width: float, height: float, title: str = "", also_pdf: bool = True
) -> Iterator[Figure]:
    """A figure that is saved on leaving. Labels are plain text, whatever they hold."""
    lines = textwrap.wrap(title, int(_LETTERS_PER_INCH * width))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height + _LINE * len(lines)), layout="constrained")
        if lines:
            figure.suptitle("\n".join(lines))
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:] or "png", dpi=170)
        if also_pdf:
            figure.set_layout_engine(None)  # It has been laid out, which is most of the work.
            with atomic_write(path.with_suffix(".pdf")) as file:
                figure.savefig(file, format="pdf", metadata={"CreationDate": None})


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    """Below the panels, in as many columns as fit. The figure grows to hold it."""
    letters = int(_LETTERS_PER_INCH * figure.get_figwidth())
    labels = [textwrap.fill(label, letters - 10) for label in handles]
    columns = max(min(letters // (max(map(len, labels)) + 7), len(labels)), 1)
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + _LINE * lines + 0.1)


def label_axes(axes: Axes, x: str, y: str, logarithmic: bool = False) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    if logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.locator_params("x", numticks=4)
        axes.minorticks_off()


def keep_to_percent(axes: Axes) -> None:
    """Ends the y axis within 0 and 100, with what lies on either end still drawn whole."""
    low, high = axes.get_ylim()
    spare = max(2 - (high - low), 0)  # A flat line at an end would leave no range.
    axes.set_ylim(max(low - spare, 0), min(high + spare, 100))
    for line in axes.lines:
        line.set(clip_on=False, in_layout=False)
