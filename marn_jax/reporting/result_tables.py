"""A protocol's tables: the main one, and one for each breakdown column."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from marn_jax.reporting.bootstrap import EVERYONE, Measurement
from marn_jax.reporting.intervals import Estimate
from marn_jax.reporting.names import protocol_title, row_labels
from marn_jax.reporting.published import published_figures
from marn_jax.reporting.results import Result, Rows, rows_with
from marn_jax.reporting.tables import Table

MISSING = "n/a"
SEEDS = "Seeds (SD)"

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
    "eer": "EER",
}
_LOWER_IS_BETTER = ("eer",)
_COUNTED = {
    "subjects": "people",
    "probes": "probes",
    "gallery": "in the gallery",
    "genuine": "genuine pairs",
    "impostor": "impostor pairs",
    "left_out": "people left out",
    "unreadable": "unreadable",
}


def main_table(
    protocol: str,
    measurements: list[Measurement],
    rows: Rows,
    reference: str,
    alike: bool,
    paper: bool = False,
) -> Table:
    """`rows` all have the protocol. There is a best only if they were all tested `alike`."""
    found = {(m.row, m.metric): m for m in measurements if m.group == EVERYONE}
    metrics, labels = _shown(protocol, rows), row_labels(rows, paper)
    first, best = leading_metric(protocol, measurements, rows), set()
    sizes = [f"{max(r.training['parameters'] for r in own):,}" for own in rows.values()]
    columns = {"Method": list(labels.values()), "Params" if paper else "Parameters": sizes}
    for metric in metrics:
        estimates = [
            found[row, metric].estimate if (row, metric) in found else None for row in rows
        ]
        best |= {(row, len(columns)) for row in _best(estimates, metric) if alike}
        columns[heading(metric, paper)] = [
            # An older result has no EER, however many trials it had.
            "-"
            if metric == "eer" and own[0].outcomes[protocol].eer is None
            else interval_text(estimate, metric)
            for own, estimate in zip(rows.values(), estimates, strict=True)
        ]
    published = [_published(results[0], protocol) for results in rows.values()]
    if given := [metric for metric in metrics if any(metric in figures for figures in published)]:
        names = " / ".join(heading(metric, paper) for metric in given)
        columns[f"Published {names} (paper's embedder)"] = [
            " / ".join(f"{figures[m]:g}" if m in figures else "-" for m in given)
            for figures in published
        ]
    leads = {row: found.get((row, first)) for row in rows}
    if len(rows) > 1 and reference in rows:
        columns[f"{heading(first, paper)} minus {labels[reference] if paper else reference}"] = [
            interval_text(m.difference, first, "+") if m and m.difference else "-"
            for m in leads.values()
        ]
    if any(len(results) > 1 for results in rows.values()):
        columns[SEEDS] = [_seeds(rows[row], m) for row, m in leads.items()]
    body = [list(row) for row in zip(*columns.values(), strict=True)]
    title, counts = protocol_title(protocol) if paper else protocol, _counts(protocol, rows, paper)
    return Table(title, list(columns), body, counts, frozenset(best), protocol)


def breakdowns(
    protocol: str, measurements: list[Measurement], rows: Rows, alike: bool, paper: bool = False
) -> list[Table]:
    """The leading metric for each value of each of the dataset's columns."""
    metric, labels = leading_metric(protocol, measurements, rows), row_labels(rows, paper)
    found = {
        (m.row, *m.group): m.estimate
        for m in measurements
        if m.metric == metric and m.group != EVERYONE
    }
    outcomes, tables = [results[0].outcomes[protocol] for results in rows.values()], []
    for column in dict.fromkeys(column for _, column, _ in found):
        values = sorted({value for _, name, value in found if name == column})
        having = [row for row in rows if column in rows[row][0].outcomes[protocol].columns]
        estimates = [[found.get((row, column, value)) for value in values] for row in having]
        body = [
            [labels[row], *(interval_text(estimate, metric) for estimate in own)]
            for row, own in zip(having, estimates, strict=True)
        ]
        best = frozenset(
            (row, place)
            for place, own in enumerate(zip(*estimates, strict=True), 1)
            for row in _best(own, metric)
            if alike
        )
        groups = [
            [o.subjects[o.columns[column] == v] for o in outcomes if column in o.columns]
            for v in values
        ]
        body.append(
            ["(people)", *(_span([len(np.unique(each)) for each in group]) for group in groups)]
        )
        body.append(["(probes or pairs)", *(_span(list(map(len, group))) for group in groups)])
        header = ["Method", *(value or "(blank)" for value in values)]
        title = f"{protocol_title(protocol) if paper else protocol}: {heading(metric, paper)}"
        counts, name = _counts(protocol, rows, paper), f"{protocol}_by_{column}"
        tables.append(Table(f"{title} by {column}", header, body, counts, best, name))
    return tables


def heading(metric: str, paper: bool) -> str:
    if not paper:
        return HEADINGS[metric]
    text = HEADINGS[metric].replace("@", " @ ").replace("%", "% ")
    return f"{text} FAR" if metric.startswith("tar@1e") else text


def leading_metric(protocol: str, measurements: list[Measurement], rows: Rows) -> str:
    shown, measured = _shown(protocol, rows), {measurement.metric for measurement in measurements}
    return next((metric for metric in shown if metric in measured), shown[0])


def _shown(protocol: str, rows: Rows) -> list[str]:
    outcomes = [r.outcomes[protocol] for each in rows_with(protocol, rows).values() for r in each]
    present = {metric for outcome in outcomes for metric in outcome.decisions}
    if any(outcome.eer is not None for outcome in outcomes):
        present.add("eer")
    if "rank1" in present:  # Tables of searches are wide enough; results.csv has the rest.
        present = {m for m in present if not m.startswith(("tar@0", "tar@1e", "eer"))}
    return [metric for metric in HEADINGS if metric in present] or ["tar@1%"]


def _best(estimates: Sequence[Estimate | None], metric: str) -> list[int]:
    """The places of the best value and of those that print the same; none without a rival."""
    known = {place: estimate for place, estimate in enumerate(estimates) if estimate}
    if len(known) < 2:
        return []
    pick = min if metric in _LOWER_IS_BETTER else max
    best = pick(estimate.value for estimate in known.values())
    return [
        place
        for place, own in known.items()
        if interval_text(own, metric) == interval_text(replace(own, value=best), metric)
    ]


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
    digits = 2 if metric in ("accuracy", "eer") else 1  # These differ in hundredths.
    if estimate.low is None or estimate.high is None:
        return f"{100 * estimate.value:{sign}.{digits}f}"
    while round(100 * estimate.low, digits) == round(100 * estimate.high, digits) and digits < 6:
        digits += 1
    value, low, high = (f"{100 * number:{sign}.{digits}f}" for number in astuple(estimate))
    return f"{value} [{low}, {high}]"


def _counts(protocol: str, rows: Rows, paper: bool) -> str:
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
        and (any(counts[name] for counts in every) or not (paper or "pairs" in noun))
    ]
    return ", ".join(parts) + "."


def _span(numbers: list[int]) -> str:
    return " to ".join(f"{number:,}" for number in dict.fromkeys([min(numbers), max(numbers)]))
