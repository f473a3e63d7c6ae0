"""Puts a run's or a sweep's results into tables and figures."""

import re
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from marn_jax.errors import require_choice
from marn_jax.features.store import dataset_label
from marn_jax.files import write_text
from marn_jax.reporting.bootstrap import EVERYONE, Estimate, Measurement, measure_rows
from marn_jax.reporting.figures import Curves, draw_curves, draw_modes
from marn_jax.reporting.published import published_figures
from marn_jax.reporting.results import Result, all_notes
from marn_jax.reporting.tables import Table, csv_text, markdown_text
from marn_jax.settings import ReportSettings

Rows = dict[str, list[Result]]

_HEADINGS = {
    "accuracy": "Accuracy",
    "shot_accuracy": "Shot-level",
    "frame_accuracy": "Frame-level",
    "image_accuracy": "Single frames",
    "rank1": "Rank-1",
    "rank5": "Rank-5",
    "tpir@1%": "TPIR@1%FPIR",
    "tar@1%": "TAR@1%FAR",
    "tar@0.1%": "TAR@0.1%FAR",
    "tar@1e-4": "TAR@1e-4",
    "tar@1e-5": "TAR@1e-5",
    "tar@1e-6": "TAR@1e-6",
}


def write_report(
    folder: Path,
    rows: Rows,
    settings: ReportSettings,
    modes: dict[str, dict[int, str]] | None = None,
    missing: Sequence[str] = (),
) -> str:
    """Writes report.md, tables.tex, results.csv and the figures; returns the terminal's summary.

    `modes` maps each series of a K ablation to its rows by K. `missing` names unfinished cells.
    """
    reference = settings.reference or list(rows)[-1]
    if missing and reference not in rows:
        reference = list(rows)[-1]
    require_choice("report.reference", reference, rows)
    protocols = dict.fromkeys(
        name for results in rows.values() for r in results for name in r.outcomes
    )
    measured = {
        protocol: measure_rows(
            {
                row: [r.outcomes[protocol] for r in results if protocol in r.outcomes]
                for row, results in rows.items()
            },
            reference,
            settings.resamples,
        )
        for protocol in protocols
    }
    setting = _setting(rows)
    note = f"{setting} Percentages with 95% bootstrap intervals over subjects."
    note = " ".join([note, *all_notes(rows)])
    note += f" Missing, as failed or unfinished: {'; '.join(missing)}." if missing else ""
    main = [_main_table(protocol, each, rows, reference) for protocol, each in measured.items()]
    tables = main + [
        table for protocol, each in measured.items() for table in _breakdowns(protocol, each)
    ]
    _draw_figures(folder, rows, measured, modes or {}, reference, setting)

    conventions = {
        f"{k}: {v}": None
        for results in rows.values()
        for r in results
        for k, v in r.about["conventions"].items()
    }
    page = [
        "# Results\n",
        markdown_text(note) + "\n",
        *(table.markdown() for table in tables),
        "### Conventions\n",
        *(f"- {markdown_text(line)}" for line in conventions),
        *(f"\n![{path.stem}]({path.name})" for path in sorted(folder.glob("*.png"))),
    ]
    write_text(folder / "report.md", "\n".join(page) + "\n")
    write_text(folder / "tables.tex", "\n".join(table.latex(note) for table in tables))
    write_text(folder / "results.csv", _csv(measured))
    return "\n".join(
        [note, "", *(table.plain() for table in main), f"Tables and figures: {folder}"]
    )


def _setting(rows: Rows) -> str:
    """Names the data and embedder, so that no table can pass for another's."""
    abouts = [result.about for results in rows.values() for result in results]
    datasets = [
        dataset_label(dataset)
        + "".join(f" ({mark})" for mark in ("simulated", "partial") if dataset.get(mark))
        for about in abouts
        for dataset in about["datasets"]
    ]
    data, splits, embedders = (
        ", ".join(dict.fromkeys(names))
        for names in (
            datasets,
            [a["split"] for a in abouts],
            [a["embedder"]["name"] for a in abouts],
        )
    )
    return f"Data: {data}; {splits} split. Embedder: {embedders}."


def _interval(estimate: Estimate | None, metric: str, sign: str = "") -> str:
    if estimate is None:
        return "-"
    digits = 2 if metric == "accuracy" else 1  # Verification accuracies differ in hundredths.
    value, low, high = (f"{100 * number:{sign}.{digits}f}" for number in astuple(estimate))
    return f"{value} [{low}, {high}]"


def _shown(measurements: list[Measurement]) -> list[str]:
    present = {measurement.metric for measurement in measurements}
    searches = "rank1" in present  # Their tables are wide enough; results.csv has the rest.
    return [
        m
        for m in _HEADINGS
        if m in present and not (searches and m.startswith(("tar@0", "tar@1e")))
    ]


def _main_table(
    protocol: str, measurements: list[Measurement], rows: Rows, reference: str
) -> Table:
    found = {(m.row, m.metric): m for m in measurements if m.group == EVERYONE}
    first, *_ = metrics = _shown(measurements)
    leads = {row: found[row, first] for row in rows if (row, first) in found}
    columns = {
        "Method": list(leads),
        "Parameters": [f"{rows[row][0].training['parameters']:,}" for row in leads],
    }
    for metric in metrics:
        columns[_HEADINGS[metric]] = [
            _interval(found[row, metric].estimate if (row, metric) in found else None, metric)
            for row in leads
        ]
    published = [
        published_figures(rows[row][0].about, rows[row][0].training["model"], protocol)
        for row in leads
    ]
    if given := [metric for metric in metrics if any(metric in figures for figures in published)]:
        heading = (
            f"Published {' / '.join(_HEADINGS[metric] for metric in given)} (paper's embedder)"
        )
        columns[heading] = [
            " / ".join(f"{figures[m]:g}" if m in figures else "-" for m in given)
            for figures in published
        ]
    if len(leads) > 1:
        columns[f"{_HEADINGS[first]} minus {reference}"] = [
            _interval(m.difference, first, "+") for m in leads.values()
        ]
    if any(lead.seeds > 1 for lead in leads.values()):
        columns["Seeds (SD)"] = [
            f"{m.seeds} ({100 * (m.seed_spread or 0):.1f})" for m in leads.values()
        ]
    return Table(
        protocol, list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
    )


def _breakdowns(protocol: str, measurements: list[Measurement]) -> list[Table]:
    """The leading metric for each value of each of the dataset's columns."""
    metric = _shown(measurements)[0]
    found = {
        (m.row, *m.group): m.estimate
        for m in measurements
        if m.metric == metric and m.group != EVERYONE
    }
    rows, columns, _ = (list(dict.fromkeys(key[part] for key in found)) for part in range(3))
    tables = []
    for column in columns:
        values = sorted({value for _, name, value in found if name == column})
        body = [
            [row, *(_interval(found.get((row, column, value)), metric) for value in values)]
            for row in rows
        ]
        header = ["Method", *(value or "(blank)" for value in values)]
        tables.append(Table(f"{protocol}: {_HEADINGS[metric]} by {column}", header, body))
    return tables


def _csv(measured: dict[str, list[Measurement]]) -> str:
    header = (
        "protocol method column group metric value low high "
        "difference difference_low difference_high seeds seed_sd"
    )
    lines = [
        [
            *(protocol, m.row, *m.group, m.metric, *astuple(m.estimate)),
            *(astuple(m.difference) if m.difference else [None] * 3),
            *(m.seeds, m.seed_spread),
        ]
        for protocol, measurements in measured.items()
        for m in measurements
    ]
    return csv_text([header.split(), *lines])


def _draw_figures(
    folder: Path,
    rows: Rows,
    measured: dict[str, list[Measurement]],
    modes: dict[str, dict[int, str]],
    reference: str,
    setting: str,
) -> None:
    figures: dict[str, dict[str, Curves]] = {}
    for row, results in rows.items():
        for result in results:
            curves = {name: outcome.curves for name, outcome in result.outcomes.items()}
            for figure, panels in (curves | {"robustness": result.robustness}).items():
                for panel, curve in panels.items():
                    if curve.size:
                        figures.setdefault(figure, {}).setdefault(panel, {}).setdefault(
                            row, []
                        ).append(curve)
    for name, by_panel in figures.items():
        draw_curves(
            folder / f"{re.sub(r'[^A-Za-z0-9]', '_', name)}.png",
            f"{name}. {setting}",
            by_panel,
            reference,
        )

    by_modes = {}
    for protocol, measurements in measured.items() if modes else ():
        metric = _shown(measurements)[0]
        found = {
            m.row: m.estimate for m in measurements if (m.group, m.metric) == (EVERYONE, metric)
        }
        by_modes[f"{protocol} {_HEADINGS[metric]}"] = {
            series: np.array([(k, *astuple(found[row])) for k, row in sorted(by_k.items())]).T
            for series, by_k in modes.items()
            if found.keys() >= set(by_k.values())
        }
    if by_modes:
        draw_modes(folder / "modes.png", setting, by_modes)
