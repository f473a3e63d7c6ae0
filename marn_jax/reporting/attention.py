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


def draw_attention(path: Path, clips: Sequence[Clip]) -> None:
    """Under each frame stands the weight, in percent, of the stretch that it represents."""
    from marn_jax.reporting.figures import new_figure  # `compare` rarely needs Matplotlib.

    heights = [size for _, weights in clips for size in (0.7, 0.26 * max(len(weights), 1))]
    with new_figure(path, 12, sum(heights) + 0.2 * len(clips) + 0.4) as figure:
        panels = figure.subplots(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
        for (crops, weights), top, bottom in zip(clips, panels[::2], panels[1::2], strict=True):
            top.imshow(np.hstack(crops), extent=(-0.5, len(crops) - 0.5, 0, 1), aspect="auto")
            shares = np.array([np.add.reduceat(w, _edges(len(w))[:-1]) for w in weights.values()])
            shares = 100 * shares.reshape(-1, len(crops))
            darkest = max(300 / len(crops), shares.max(initial=0))
            if weights:
                bottom.imshow(shares, cmap="Blues", vmin=0, vmax=darkest, aspect="auto")
            for (row, column), share in np.ndenumerate(shares):
                colour = "white" if share > 0.6 * darkest else "black"
                bottom.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour)
            top.set_yticks([])
            bottom.set_yticks(range(len(weights)), list(weights))
            for axes in (top, bottom):
                axes.set(xlim=(-0.5, FRAMES_SHOWN - 0.5), xticks=[], frame_on=False)
        figure.suptitle("Attention (%) on each stretch of frames")


def _edges(length: int) -> np.ndarray:
    stretches = min(length, FRAMES_SHOWN)
    return np.arange(stretches + 1) * length // stretches
