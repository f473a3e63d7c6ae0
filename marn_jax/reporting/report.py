"""Puts a run's or a sweep's results into tables and figures."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from marn_jax.errors import require_choice
from marn_jax.files import fingerprint, write_text
from marn_jax.reporting.bootstrap import Measurement, measure_rows
from marn_jax.reporting.curve_files import write_curves
from marn_jax.reporting.latex import joined_floats
from marn_jax.reporting.names import file_stem, row_labels, setting_text
from marn_jax.reporting.report_figures import Modes, draw_figures, featured_rows
from marn_jax.reporting.result_tables import (
    MISSING,
    SEEDS,
    breakdowns,
    heading,
    leading_metric,
    main_table,
)
from marn_jax.reporting.results import Result, Rows, all_notes, discard_report, rows_with
from marn_jax.reporting.score_files import unwritten_note
from marn_jax.reporting.tables import Table, csv_text, markdown_text
from marn_jax.reporting.worst_pairs import worst_pairs_csv, worst_pairs_table
from marn_jax.settings import ReportSettings

_INTERVALS = "Percentages with 95% intervals over people."
_BOLD = "Bold: the best value, significant or not."


def write_report(
    folder: Path,
    rows: Rows,
    settings: ReportSettings,
    modes: Modes | None = None,
    missing: Sequence[str] = (),
    separate_runs: bool = False,
) -> str:
    """Writes the files that docs/outputs.md lists; returns the terminal's summary.

    `modes` maps each series of a K ablation to its rows by K. `missing` names unfinished cells.
    """
    reference = settings.reference or list(rows)[-1]
    if missing and reference not in rows:
        reference = list(rows)[-1]
    require_choice("report.reference", reference, rows)
    results = [result for each in rows.values() for result in each]
    protocols = dict.fromkeys(name for result in results for name in result.outcomes)
    measured: dict[str, list[Measurement]] = {}
    latex: dict[str, str] = {}
    main, others, unpaired = [], [], False
    for protocol in protocols:
        own = rows_with(protocol, rows)
        outcomes = {row: [r.outcomes[protocol] for r in each] for row, each in own.items()}
        tests = {row: {_test(r, protocol, separate_runs) for r in own[row]} for row in own}
        measured[protocol] = found = [
            m if tests[m.row] == tests.get(reference) else replace(m, difference=None)
            for m in measure_rows(outcomes, reference, settings.resamples)
        ]
        alike = len(set(map(frozenset, tests.values()))) == 1
        unpaired |= not alike
        main.append(main_table(protocol, found, own, reference, alike))
        others += breakdowns(protocol, found, own, alike)
        latex |= _latex(protocol, found, own, reference, alike, missing)

    cautions = _cautions(rows, measured, main, reference if unpaired else None, missing)
    note = " ".join([setting_text(rows), _INTERVALS, *cautions])
    discard_report(folder, spare="attention")
    draw_figures(folder, rows, measured, modes or {}, reference)
    for protocol in protocols:
        write_curves(folder, protocol, rows_with(protocol, rows))
    if worst := worst_pairs_csv(rows):
        write_text(folder / "errors.csv", worst)
    for name, text in latex.items():
        write_text(folder / "tables" / f"{name}.tex", text)
    scores = _scores_note(results)
    write_text(folder / "report.md", _page(folder, rows, reference, note, main + others))
    write_text(folder / "tables.tex", joined_floats(list(latex.values())))
    write_text(folder / "results.csv", _csv(measured))
    return "\n".join(
        [note, "", *(table.plain() for table in main), *scores, f"Tables and figures: {folder}"]
    )


def _test(result: Result, protocol: str, separate_runs: bool) -> tuple[str, ...]:
    """Two rows differ by their methods alone only where this is the same."""
    about, subjects = result.about, result.outcomes[protocol].subjects
    test = (about["split"], about["conventions"]["name"], fingerprint(subjects.tolist()))
    # Unrelated datasets may number their people alike, so separate runs must share the media too.
    return (*test, result.test_key(protocol)) if separate_runs else test


def _cautions(
    rows: Rows,
    measured: dict[str, list[Measurement]],
    tables: list[Table],
    unpaired_with: str | None,
    missing: Sequence[str],
) -> list[str]:
    cautions = []
    if any(m.estimate.low is None for each in measured.values() for m in each):
        cautions.append("TAR has no interval in results of release 0.1.0; `marn run` adds it.")
    cautions += all_notes(rows)
    if missing:
        cautions.append(f"Missing, as failed or unfinished: {'; '.join(missing)}.")
    if unpaired_with:
        cautions.append(f"Rows tested otherwise than {unpaired_with} are not compared with it.")
    if any(MISSING in row for table in tables for row in table.rows):
        cautions.append(f"{MISSING}: too few trials to measure it.")
    return cautions


def _latex(
    protocol: str,
    measurements: list[Measurement],
    rows: Rows,
    reference: str,
    alike: bool,
    missing: Sequence[str],
) -> dict[str, str]:
    """A protocol's tables by name. Each carries all that is needed to read it alone."""
    tables = [
        main_table(protocol, measurements, rows, reference, alike, paper=True),
        *breakdowns(protocol, measurements, rows, alike, paper=True),
    ]
    caption = f"{setting_text(rows, protocol, paper=True)} {_INTERVALS}"
    texts: dict[str, str] = {}
    unpaired = None if alike else row_labels(rows, paper=True).get(reference, reference)
    for table in tables:
        name = file_stem(table.name)
        if name.lower() in map(str.lower, texts):  # Columns may differ only in punctuation.
            name += f"_{len(texts)}"
        cautions = _cautions(rows, {protocol: measurements}, [table], unpaired, missing)
        legend = [_BOLD] if table.best else []
        if any(m.seeds > 1 for m in measurements):
            legend.append("Means over seeds.")
        if SEEDS in table.header:
            metric = heading(leading_metric(protocol, measurements, rows), paper=True)
            legend.append(f"SD: of {metric} over seeds.")
        foot = " ".join([*legend, *cautions])
        texts[name] = replace(table, name=name).latex(caption, foot)
    return texts


def _scores_note(results: list[Result]) -> list[str]:
    folders = [result.folder / "scores" for result in results if result.folder and result.files]
    lines = [unwritten_note(results)]
    if folders:
        more = ", and likewise in each other method's folder" if len(folders) > 1 else ""
        lines.insert(0, f"Scores by name: {folders[-1]}{more}")
    return list(filter(None, lines))


def _page(folder: Path, rows: Rows, reference: str, note: str, tables: list[Table]) -> str:
    results = [result for each in rows.values() for result in each]
    lists = []
    for protocol in dict.fromkeys(name for result in results for name in result.outcomes):
        for row in featured_rows(own := rows_with(protocol, rows), reference).values():
            if worst := own[row][0].outcomes[protocol].worst:
                title = f"{protocol}: the worst pairs of {row}, seed {own[row][0].training['seed']}"
                lists.append(worst_pairs_table(title, worst))
    if any(table.best for table in tables):
        note += f" {_BOLD}"
    conventions = {f"{k}: {v}": None for r in results for k, v in r.about["conventions"].items()}
    page = [
        "# Results\n",
        *(markdown_text(line) + "\n" for line in (note, unwritten_note(results)) if line),
        *(table.markdown() for table in (*tables, *lists)),
        "### Conventions\n",
        *(f"- {markdown_text(line)}" for line in conventions),
        *(f"\n![{path.stem}]({path.name})" for path in sorted(folder.glob("*.png"))),
    ]
    return "\n".join(page) + "\n"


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
