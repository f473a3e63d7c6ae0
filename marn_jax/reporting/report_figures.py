"""Chooses a report's figures, and gathers what each shows."""

import json
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np

from marn_jax.reporting import plots
from marn_jax.reporting.bootstrap import EVERYONE, Measurement
from marn_jax.reporting.names import (
    dataset_names,
    file_stem,
    protocol_title,
    row_labels,
    setting_text,
)
from marn_jax.reporting.result_tables import heading, leading_metric
from marn_jax.reporting.results import Result, Rows, rows_with
from marn_jax.reporting.worst_pairs import draw_worst_pairs

Modes = dict[str, dict[int, str]]  # series -> K -> row
_MOST_HISTOGRAMS = 20  # What a page holds.


def draw_figures(
    folder: Path, rows: Rows, measured: dict[str, list[Measurement]], modes: Modes, reference: str
) -> None:
    labels = row_labels(rows, paper=True)
    styles = plots.line_styles(labels.values(), labels[reference])
    for protocol in measured:
        own, stem = rows_with(protocol, rows), file_stem(protocol)
        title = f"{protocol_title(protocol)}. {setting_text(own, protocol, paper=True)}"
        curves = {labels[row]: [r.outcomes[protocol].curves for r in own[row]] for row in own}
        if panels := _by_kind(curves):
            plots.draw_curves(folder / f"{stem}.png", title, panels, styles)
        _draw_scores(folder / f"{stem}_scores.png", title, protocol, own, labels)
        for suffix, row in featured_rows(own, reference).items():
            result = own[row][0]
            if (worst := result.outcomes[protocol].worst) and worst.faces.size:
                setting = setting_text({row: [result]}, protocol, paper=True)
                about = (
                    f"{labels[row]}, seed {result.training['seed']}. {protocol_title(protocol)}."
                )
                draw_worst_pairs(folder / f"{stem}_{suffix}.png", f"{about} {setting}", worst)

    setting = setting_text(rows, paper=True)
    if panels := _by_kind({labels[row]: [r.robustness for r in rows[row]] for row in rows}):
        plots.draw_curves(folder / "robustness.png", f"Robustness. {setting}", panels, styles)
    if logs := _by_kind({labels[row]: list(map(training_curves, rows[row])) for row in rows}):
        loss, validation = logs.get("loss", {}), logs.get("validation", {})
        plots.draw_training(folder / "training.png", _trained_on(rows), loss, validation, styles)
    if modes:
        _draw_modes(folder / "modes.png", setting, rows, measured, modes, labels)


def featured_rows(rows: Rows, reference: str) -> dict[str, str]:
    """The rows whose worst pairs are shown, by the end of the sheet's name."""
    last = list(rows)[-1]
    if reference in rows and reference != last:
        return {"errors": last, "errors_of_reference": reference}
    return {"errors": last}


def training_curves(result: Result) -> dict[str, np.ndarray]:
    """The `[2, points]` steps and values of the loss and the validation score, where logged."""
    path = result.folder and result.folder / "metrics.jsonl"
    if not (path and path.is_file()):
        return {}
    logged: dict[str, dict[float, float]] = {"loss": {}, "validation": {}}
    for line in path.read_text(errors="replace").splitlines():
        with suppress(ValueError, TypeError, KeyError):  # A killed run may leave half a line.
            entry = json.loads(line)
            for name, values in logged.items():
                if name in entry:
                    values[float(entry["step"])] = float(entry[name])
    return {name: np.array(sorted(values.items())).T for name, values in logged.items() if values}


def _trained_on(rows: Rows) -> str:
    """The validation people are the training data's, which may not be the data that is tested."""
    results = [result for each in rows.values() for result in each]
    tested = {dataset["name"]: dataset for r in results for dataset in r.about["datasets"][::-1]}
    names = [r.training["dataset"] for r in results if "dataset" in r.training]
    datasets = [tested.get(name, {"name": name}) for name in names]
    return f"Each method's own loss; a line for each seed. Data: {dataset_names(datasets)}."


def _by_kind(rows: dict[str, list[dict[str, np.ndarray]]]) -> dict[str, plots.Curves]:
    panels: dict[str, plots.Curves] = {}
    for row, seeds in rows.items():
        for kind, curve in (each for seed in seeds for each in seed.items()):
            if curve.size:
                panels.setdefault(kind, {}).setdefault(row, []).append(curve)
    return panels


def _draw_scores(path: Path, title: str, protocol: str, rows: Rows, labels: dict[str, str]) -> None:
    """Two seeds' scores need not share a scale, so they are not pooled."""
    histograms = [
        (labels[row], histogram)
        for row, results in rows.items()
        if (histogram := results[0].outcomes[protocol].histogram) is not None
    ]
    if any(len(results) > 1 for results in rows.values()):
        title += " Each method's first seed."
    if len(histograms) > _MOST_HISTOGRAMS:
        title += f" The last {_MOST_HISTOGRAMS} of {len(histograms)} methods."
    if histograms:
        plots.draw_scores(path, title, dict(histograms[-_MOST_HISTOGRAMS:]))


def _draw_modes(
    path: Path,
    setting: str,
    rows: Rows,
    measured: dict[str, list[Measurement]],
    modes: Modes,
    labels: dict[str, str],
) -> None:
    in_series = {row for by_k in modes.values() for row in by_k.values()}
    names = row_labels(
        {name: rows[next(iter(by_k.values()))] for name, by_k in modes.items()}, True
    )
    panels, baselines = {}, {}
    for protocol, measurements in measured.items():
        metric = leading_metric(protocol, measurements, rows)
        key = (protocol_title(protocol), heading(metric, paper=True))
        found = {
            m.row: m.estimate for m in measurements if (m.group, m.metric) == (EVERYONE, metric)
        }
        series = {
            names[name]: np.array(
                [(k, *astuple(found[row])) for k, row in sorted(by_k.items())], float
            ).T
            for name, by_k in modes.items()
            if found.keys() >= set(by_k.values())
        }
        if series:
            panels[key] = series
            baselines[key] = {
                labels[row]: found[row].value for row in found if row not in in_series
            }
    if panels:
        plots.draw_modes(path, f"{setting} Bands: 95% intervals over people.", panels, baselines)
