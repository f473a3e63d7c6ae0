"""Puts a run's or a sweep's results into tables and figures."""

import re
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from marn_jax.errors import require_choice
from marn_jax.features.store import dataset_label
from marn_jax.files import write_text
from marn_jax.reporting.bootstrap import EVERYONE, Measurement, measure_rows
from marn_jax.reporting.figures import Curves, draw_curves, draw_modes
from marn_jax.reporting.result_tables import (
    HEADINGS,
    MISSING,
    Rows,
    breakdowns,
    leading_metric,
    main_table,
)
from marn_jax.reporting.results import all_notes, discard_report
from marn_jax.reporting.tables import csv_text, markdown_text
from marn_jax.settings import ReportSettings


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
    unlike = {protocol: _unlike(rows, protocol, reference) for protocol in protocols}
    measured = {
        protocol: [replace(m, difference=None) if m.row in unlike[protocol] else m for m in each]
        for protocol, each in measured.items()
    }
    setting = _setting(rows)
    note = f"{setting} Percentages with 95% intervals over people."
    every = [m for measurements in measured.values() for m in measurements]
    if any(m.estimate.low is None for m in every):
        note += " TAR has no interval in results of release 0.1.0; `marn run` adds it."
    note = " ".join([note, *all_notes(rows)])
    note += f" Missing, as failed or unfinished: {'; '.join(missing)}." if missing else ""
    main = [main_table(protocol, each, rows, reference) for protocol, each in measured.items()]
    if any(unlike.values()):
        note += f" Rows tested otherwise than {reference} are not compared with it."
    if any(MISSING in row for table in main for row in table.rows):
        note += f" {MISSING}: too few trials to measure it."
    tables = main + [
        table for protocol, each in measured.items() for table in breakdowns(protocol, each, rows)
    ]
    discard_report(folder, spare="attention.png")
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


def _unlike(rows: Rows, protocol: str, reference: str) -> set[str]:
    """The rows whose difference from the reference would not be the methods' alone."""

    def tests(row: str) -> set[tuple[str, str, frozenset[str]]]:
        return {
            (
                r.about["split"],
                r.about["conventions"]["name"],
                frozenset(r.outcomes[protocol].subjects.tolist()),
            )
            for r in rows[row]
            if protocol in r.outcomes
        }

    shared = tests(reference)
    return {row for row in rows if tests(row) not in (shared, set())}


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
        metric = leading_metric(protocol, measurements, rows)
        found = {
            m.row: m.estimate
            for m in measurements
            if (m.group, m.metric) == (EVERYONE, metric) and m.estimate.low is not None
        }
        by_modes[f"{protocol} {HEADINGS[metric]}"] = {
            series: np.array([(k, *astuple(found[row])) for k, row in sorted(by_k.items())]).T
            for series, by_k in modes.items()
            if found.keys() >= set(by_k.values())
        }
    if by_modes:
        draw_modes(folder / "modes.png", setting, by_modes)
