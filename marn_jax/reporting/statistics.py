"""Figures of a dataset: Wildest Faces' Figures 2 to 4."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from marn_jax.reporting.figures import COLUMN, PAGE, label_axes, new_figure


def draw_histograms(
    path: Path, heights: Mapping[int, int], sharpness: np.ndarray, thresholds: tuple[float, ...]
) -> None:
    with new_figure(path, PAGE, 2.3) as figure:
        scale, blur = figure.subplots(1, 2)
        scale.bar(list(heights), list(heights.values()), width=10, align="edge")
        label_axes(scale, "face height (pixels);\nlines part small, medium and large", "faces")
        scale.set_xlim(0, max(max(heights, default=0), 300) + 20)
        clipped = np.maximum(sharpness, 1)
        blur.hist(clipped, np.geomspace(clipped.min() / 2, clipped.max() * 2, 40).tolist())
        label_axes(
            blur,
            "variance of the Laplacian;\nlines part severe to low blur",
            "crops",
            logarithmic=True,
        )
        for axes, cuts in ((scale, (100, 300)), (blur, thresholds)):
            for cut in cuts:
                axes.axvline(cut, color="black", linestyle=":")


def draw_faces(path: Path, title: str, rows: dict[str, list[np.ndarray]]) -> None:
    """A row of grey pictures for each subject."""
    widest = max(map(len, rows.values()))
    width = COLUMN if widest < 4 else PAGE
    side = min((width - 1) / widest, 0.9)
    with new_figure(path, width, (side + 0.1) * len(rows), title) as figure:
        for axes, (name, faces) in zip(
            figure.subplots(len(rows), 1, squeeze=False)[:, 0], rows.items(), strict=True
        ):
            extent = (0, len(faces), 0, 1)
            axes.imshow(np.hstack(faces), cmap="gray", extent=extent, interpolation="none")
            axes.set(xlim=(0, widest), xticks=[], yticks=[], frame_on=False)
            axes.set_ylabel(name, rotation=0, ha="right")
