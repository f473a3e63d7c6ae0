"""Frames above the weight that each method gives them: MARN's Figure 6."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from marn_jax.errors import InputError
from marn_jax.features.media import Media

FRAMES_SHOWN = 16
_FIGURE_SUFFIXES = (
    ".png",
    ".pdf",
    ".svg",
    ".eps",
    ".ps",
    ".jpg",
    ".jpeg",
    ".tif",
    ".tiff",
    ".webp",
)

# The crops that `shown_frames` picks, and each method's weights of all the frames.
Clip = tuple[Sequence[np.ndarray], dict[str, np.ndarray]]


def example_clips(media: Media, split: str, count: int = 3) -> np.ndarray:
    """Rows of a few videos, chosen at random and not for how any method does on them."""
    rows = np.flatnonzero(media.is_video & (media.splits == split) & (media.lengths > 1))
    return np.random.default_rng(0).permutation(rows)[:count]


def shown_frames(length: int) -> np.ndarray:
    """The middle frame of each of the stretches into which a clip is drawn."""
    edges = _edges(length)
    return (edges[:-1] + edges[1:]) // 2


def figure_path(given: str | Path) -> Path:
    path = Path(given).expanduser()
    if path.is_dir() or path.suffix.lower() not in ("", *_FIGURE_SUFFIXES):
        raise InputError(f"cannot draw into {given}; name a file such as faces.png or faces.pdf")
    return path


def draw_attention(path: Path, clips: Sequence[Clip], also_pdf: bool = False) -> None:
    """Under each frame stands the weight, in percent, of the stretch that it represents."""
    from marn_jax.reporting.figures import PAGE, new_figure  # `compare` rarely needs Matplotlib.

    heights = [size for _, weights in clips for size in (0.35, 0.16 * max(len(weights), 1))]
    title = "Attention (%) on each stretch of frames"
    with new_figure(path, PAGE, sum(heights) + 0.2 * len(clips), title, also_pdf) as figure:
        panels = figure.subplots(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
        for (crops, weights), top, bottom in zip(clips, panels[::2], panels[1::2], strict=True):
            extent = (-0.5, len(crops) - 0.5, 0, 1)
            top.imshow(np.hstack(crops), extent=extent, aspect="auto", interpolation="none")
            sums = np.array([np.add.reduceat(w, _edges(len(w))[:-1]) for w in weights.values()])
            percents = 100 * sums.reshape(-1, len(crops))
            darkest = max(300 / len(crops), percents.max(initial=0))
            if weights:
                across, down = np.arange(len(crops) + 1) - 0.5, np.arange(len(weights) + 1) - 0.5
                bottom.pcolormesh(across, down, percents, cmap="Blues", vmin=0, vmax=darkest)
                bottom.invert_yaxis()
            for (row, column), percent in np.ndenumerate(percents):
                colour = "white" if percent > 0.6 * darkest else "black"
                bottom.text(column, row, f"{percent:.0f}", ha="center", va="center", color=colour)
            top.set_yticks([])
            bottom.set_yticks(range(len(weights)), list(map(_shortened, weights)))
            for axes in (top, bottom):
                axes.set(xlim=(-0.5, FRAMES_SHOWN - 0.5), xticks=[], frame_on=False)


def _shortened(label: str) -> str:
    return label if len(label) <= 30 else f"{label[:14]}…{label[-15:]}"


def _edges(length: int) -> np.ndarray:
    stretches = min(length, FRAMES_SHOWN)
    return np.arange(stretches + 1) * length // stretches
