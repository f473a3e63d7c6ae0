"""A protocol's tables: the main one, and one for each breakdown column."""

from dataclasses import astuple

import numpy as np

from marn_jax.reporting.bootstrap import EVERYONE, Measurement
from marn_jax.reporting.intervals import Estimate
from marn_jax.reporting.published import published_figures
from marn_jax.reporting.results import Result
from marn_jax.reporting.tables import Table

MISSING = "n/a"
Rows = dict[str, list[Result]]

HEADINGS = {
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
_COUNTED = {
    "subjects": "people",
    "probes": "probes",
    "gallery": "in the gallery",
    "genuine": "genuine pairs",
    "impostor": "impostor pairs",
    "left_out": "people left out",
    "unreadable": "unreadable",
}


def main_table(protocol: str, measurements: list[Measurement], rows: Rows, reference: str) -> Table:
    found = {(m.row, m.metric): m for m in measurements if m.group == EVERYONE}
    rows, metrics = _rows_with(protocol, rows), _shown(protocol, rows)
    first = leading_metric(protocol, measurements, rows)
    columns = {
        "Method": [_label(row, results) for row, results in rows.items()],
        "Parameters": [f"{max(r.training['parameters'] for r in own):,}" for own in rows.values()],
    }
    for metric in metrics:
        estimates = [
            found[row, metric].estimate if (row, metric) in found else None for row in rows
        ]
        columns[HEADINGS[metric]] = [interval_text(estimate, metric) for estimate in estimates]
    published = [_published(results[0], protocol) for results in rows.values()]
    if given := [metric for metric in metrics if any(metric in figures for figures in published)]:
        heading = f"Published {' / '.join(HEADINGS[metric] for metric in given)} (paper's embedder)"
        columns[heading] = [
            " / ".join(f"{figures[m]:g}" if m in figures else "-" for m in given)
            for figures in published
        ]
    leads = {row: found.get((row, first)) for row in rows}
    if len(rows) > 1:
        columns[f"{HEADINGS[first]} minus {reference}"] = [
            interval_text(m.difference, first, "+") if m and m.difference else "-"
            for m in leads.values()
        ]
    if any(len(results) > 1 for results in rows.values()):
        columns["Seeds (SD)"] = [_seeds(rows[row], m) for row, m in leads.items()]
    body = [list(row) for row in zip(*columns.values(), strict=True)]
    return Table(protocol, list(columns), body, _counts(protocol, rows))


def breakdowns(protocol: str, measurements: list[Measurement], rows: Rows) -> list[Table]:
    """The leading metric for each value of each of the dataset's columns."""
    metric, rows = leading_metric(protocol, measurements, rows), _rows_with(protocol, rows)
    found = {
        (m.row, *m.group): m.estimate
        for m in measurements
        if m.metric == metric and m.group != EVERYONE
    }
    outcomes, tables = [results[0].outcomes[protocol] for results in rows.values()], []
    for column in dict.fromkeys(column for _, column, _ in found):
        values = sorted({value for _, name, value in found if name == column})
        body = [
            [
                _label(row, results),
                *(interval_text(found.get((row, column, value)), metric) for value in values),
            ]
            for row, results in rows.items()
        ]
        groups = [
            [o.subjects[o.columns[column] == v] for o in outcomes if column in o.columns]
            for v in values
        ]
        body.append(
            ["(people)", *(_span([len(np.unique(each)) for each in group]) for group in groups)]
        )
        body.append(["(probes or pairs)", *(_span(list(map(len, group))) for group in groups)])
        header = ["Method", *(value or "(blank)" for value in values)]
        title = f"{protocol}: {HEADINGS[metric]} by {column}"
        tables.append(Table(title, header, body, _counts(protocol, rows)))
    return tables


def leading_metric(protocol: str, measurements: list[Measurement], rows: Rows) -> str:
    shown, measured = _shown(protocol, rows), {measurement.metric for measurement in measurements}
    return next((metric for metric in shown if metric in measured), shown[0])


def _rows_with(protocol: str, rows: Rows) -> Rows:
    kept = {row: [r for r in results if protocol in r.outcomes] for row, results in rows.items()}
    return {row: results for row, results in kept.items() if results}


def _shown(protocol: str, rows: Rows) -> list[str]:
    results = [result for each in _rows_with(protocol, rows).values() for result in each]
    present = {metric for result in results for metric in result.outcomes[protocol].decisions}
    searches = "rank1" in present  # Their tables are wide enough; results.csv has the rest.
    shown = [
        m for m in HEADINGS if m in present and not (searches and m.startswith(("tar@0", "tar@1e")))
    ]
    return shown or ["tar@1%"]


def _label(row: str, results: list[Result]) -> str:
    """Says where an average stands in for the method."""
    averages = [r.training["fallback"] for r in results if "fallback" in r.training]
    some = f" in {len(averages)} of {len(results)}" if len(averages) < len(results) else ""
    return f"{row} (as {averages[0]}{some})" if averages else row


def _seeds(results: list[Result], measurement: Measurement | None) -> str:
    """Averages and loaded weights are one model, whatever the seed."""
    count = len({result.keys.weights or id(result) for result in results})
    spread = measurement.seed_spread if measurement and count > 1 else None
    return str(count) if spread is None else f"{count} ({100 * spread:.1f})"


def _published(result: Result, protocol: str) -> dict[str, float]:
    """A protocol from which people were left out is no longer the paper's."""
    if result.about.get("counts", {}).get(protocol, {}).get("left_out"):
        return {}
    return published_figures(result.about, result.training["model"], protocol)


def interval_text(estimate: Estimate | None, metric: str, sign: str = "") -> str:
    if estimate is None:
        return MISSING
    digits = 2 if metric == "accuracy" else 1  # Verification accuracies differ in hundredths.
    if estimate.low is None or estimate.high is None:
        return f"{100 * estimate.value:{sign}.{digits}f}"
    while round(100 * estimate.low, digits) == round(100 * estimate.high, digits) and digits < 6:
        digits += 1
    value, low, high = (f"{100 * number:{sign}.{digits}f}" for number in astuple(estimate))
    return f"{value} [{low}, {high}]"


def _counts(protocol: str, rows: Rows) -> str:
    """As ranges where the rows differ. Release 0.1.0 kept only the probes."""
    every = []
    for result in (result for results in rows.values() for result in results):
        subjects = result.outcomes[protocol].subjects
        known = {"subjects": len(np.unique(subjects)), "probes": len(subjects)}
        every.append(result.about.get("counts", {}).get(protocol, known))
    parts = [
        f"{_span([counts[name] for counts in every])} {noun}"
        for name, noun in _COUNTED.items()
        if all(name in counts for counts in every)
        and ("pairs" not in noun or any(counts[name] for counts in every))
    ]
    return ", ".join(parts) + "."


def _span(numbers: list[int]) -> str:
    return " to ".join(f"{number:,}" for number in dict.fromkeys([min(numbers), max(numbers)]))
