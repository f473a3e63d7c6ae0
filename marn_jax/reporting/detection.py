"""The detector benchmark's table and precision-recall figure."""

from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.files import write_text
from marn_jax.reporting.figures import PAGE, label_axes, new_figure
from marn_jax.reporting.published import DETECTORS
from marn_jax.reporting.tables import Table, csv_text, markdown_text


def write_detection_report(
    folder: Path, results: dict[str, Any], curves: dict[str, dict[str, np.ndarray]]
) -> str:
    """`curves` is by detector and then by subset. Returns the table for the terminal."""
    dataset, subsets = results["dataset"], results["faces"]
    partial = " (partial)" if dataset["partial"] else ""
    title = f"AP (%) on {dataset['name']}{partial}, {dataset['frames']:,} frames"
    rows = [
        [name, *(f"{100 * ap[s]:.1f}" if s in ap else "-" for s in subsets)]
        for name, ap in results["ap"].items()
    ]
    if dataset["name"] == "wildest_faces":
        rows += [
            [f"{name} (published)", *(f"{ap[s]:.1f}" for s in subsets)]
            for name, ap in DETECTORS.items()
        ]
    rows.append(["(faces)", *(f"{n:,}" for n in subsets.values())])
    table = Table(title, ["Detector", *subsets], rows, name="detection")
    note = " ".join(f"{name}: {rule}." for name, rule in results["conventions"].items())
    write_text(
        folder / "detection.md",
        f"{table.markdown()}\n{markdown_text(note)}\n\n![](precision_recall.png)\n",
    )
    write_text(folder / "detection.tex", table.latex("", note))
    lines = [
        (name, subset, value) for name, ap in results["ap"].items() for subset, value in ap.items()
    ]
    write_text(folder / "detection.csv", csv_text([("detector", "subset", "ap"), *lines]))

    down = -(-len(subsets) // 4)
    with new_figure(folder / "precision_recall.png", PAGE, 1.7 * down, title) as figure:
        for place, subset in enumerate(subsets, 1):
            axes = figure.add_subplot(down, 4, place, title=subset, xlim=(0, 1), ylim=(0, 1))
            for name, own in curves.items():
                label = f"{name} ({100 * results['ap'][name][subset]:.1f})"
                axes.plot(*own[subset], label=label, clip_on=False)
            label_axes(axes, "recall", "precision")
            axes.legend(loc="lower left", handlelength=1).set_in_layout(False)
    return f"{table.plain()}\n{note}\nTables and figures: {folder}"
