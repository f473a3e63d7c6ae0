"""One report over several workdirs, from their stored results alone: `marn report RUN RUN...`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from marn_jax.errors import DamagedError, InputError, require_choice
from marn_jax.features.store import dataset_label
from marn_jax.fields import build, flatten, overridden
from marn_jax.files import exclusive, fingerprint, read_json
from marn_jax.pipeline.workdir import read_record
from marn_jax.reporting.names import file_stem
from marn_jax.reporting.report import write_report
from marn_jax.reporting.results import FORMAT, Result, write_results
from marn_jax.settings import Experiment

_MOST_FIELDS = 2  # In a label. Rows that differ in more are named after their workdirs.
_SETTINGS = ("model.", "train.", "data.", "seed")


@dataclass(frozen=True, eq=False)
class _Row:
    label: str
    run: str  # The name of its workdir.
    results: list[Result]
    fields: dict[str, Any]  # The settings that decided its weights.


def report_runs(
    given: Sequence[str], workdir: str | None, config: str | None, overrides: dict[str, str]
) -> str:
    """Writes results.json and the report into `workdir`; returns the terminal's summary."""
    if config or not all(field.startswith("report.") for field in overrides):
        raise InputError(
            "a report over RUNs reads their stored results; of the config, give only "
            "--config.report.reference or --config.report.resamples"
        )
    settings = build(Experiment, overridden(asdict(Experiment()), overrides)).report
    runs = _named([Path(each).expanduser() for each in given])
    default = Path("runs", "report_" + file_stem("_".join(runs)))
    folder = _free_folder(workdir or str(default))
    found: list[_Row] = []
    missing: list[str] = []
    for name, run in runs.items():
        own, unfinished = _read_run(name, run)
        found += own
        missing += [f"{cell} in {name}" for cell in unfinished]
    rows = _labelled(_without_repeats(found))
    if settings.reference:  # Before anything is written.
        require_choice("report.reference", settings.reference, rows)
    with exclusive(folder):
        write_results(folder, rows, missing=missing, workdirs=list(map(str, runs.values())))
        return write_report(folder / "report", rows, settings, missing=missing, separate_runs=True)


def _named(paths: list[Path]) -> dict[str, Path]:
    """Each distinct workdir, by as much of its path's end as tells it from the others."""
    distinct = {path.resolve(): path for path in paths}
    depth = 1
    while len({path.parts[-depth:] for path in distinct}) < len(distinct):
        depth += 1
    return {"/".join(path.parts[-depth:]): given for path, given in distinct.items()}


def _free_folder(given: str) -> Path:
    """Nothing may be overwritten but an earlier report of this kind."""
    if "://" in given:
        raise InputError("--workdir must be a folder")
    folder = Path(given).expanduser()
    taken = [name for name in ("results.json", "report") if (folder / name).exists()]
    if "results.json" in taken and "workdirs" in read_json(folder / "results.json", FORMAT):
        taken = []
    taken += [name for name in ("config.json", "evaluation.json") if (folder / name).exists()]
    if taken:
        raise InputError(
            f"{folder} has a {taken[-1]} of its own; give the joint report another --workdir"
        )
    return folder


def _read_run(name: str, run: Path) -> tuple[list[_Row], list[str]]:
    """Its rows, and the cells that it lacks. Folders of rows that it no longer has are left out."""
    if not run.is_dir():
        raise InputError(f"{run} is not a folder; name the workdirs of runs or sweeps")
    if not (run / "results.json").is_file():
        if (run / "cells").is_dir():
            raise InputError(f"{run} has no results yet; finish it with `marn sweep`")
        result = Result.load(run)  # One baseline's folder has only this.
        return [_row(result.training["model"]["name"], name, [result])], []
    record = read_json(run / "results.json", FORMAT)
    if "workdirs" in record or "methods" not in record:
        raise InputError(f"{run} is not the workdir of a run or a sweep; name those themselves")
    rows = []
    for label, method in record["methods"].items():
        results = [Result.load(_folder(run, record, label, each)) for each in method["runs"]]
        records = (record | each for each in method["runs"])
        if not all(_agrees(*pair) for pair in zip(results, records, strict=True)):
            raise InputError(f"{run} is partly scored anew; finish it with `marn run`")
        rows.append(_row(label, name, results))
    return rows, record.get("missing", [])


def _folder(run: Path, record: dict[str, Any], label: str, entry: dict[str, Any]) -> Path:
    if not (run / "cells").is_dir():
        return run if label == list(record["methods"])[-1] else run / "baselines" / label
    # A cell's folder ends in its label's hash. The plain model's label is empty there.
    for own in (label, ""):
        for folder in run.glob(f"cells/*{fingerprint(own)[:6]}/seed{entry['seed']}"):
            if own or label == entry["model"]["name"]:
                return folder
    raise DamagedError(f"{run} has lost a cell of {label}; run `marn sweep` again")


def _agrees(result: Result, entry: dict[str, Any]) -> bool:
    """Whether a result is the one that results.json was written from."""
    listed = entry["protocols"]
    return (
        all(result.about[key] == entry[key] for key in ("split", "datasets", "embedder"))
        and listed.keys() == result.outcomes.keys()
        and all(
            abs(listed[protocol].get(metric, value) - value) < 1e-9
            for protocol, outcome in result.outcomes.items()
            for metric, value in outcome.metrics().items()
        )
    )


def _row(label: str, run: str, results: list[Result]) -> _Row:
    first, record = results[0], results[0].folder and read_record(results[0].folder)
    fields = flatten((record["identity"] if record else {}) | {"model": first.training["model"]})
    fields = {field: value for field, value in fields.items() if field.startswith(_SETTINGS)}
    fields["seed"] = "+".join(str(result.training["seed"]) for result in results)
    if not any(field.startswith("train.") for field in fields):
        del fields["seed"]  # Nothing was trained.
    if "=" in label.split(", ")[0]:  # Outside its sweep, "modes=2" does not say of what.
        label = f"{first.training['model']['name']}, {label}"
    return _Row(label, run, results, fields)


def _without_repeats(rows: list[_Row]) -> list[_Row]:
    """Rows that are one model on one test become the first of them, with all their protocols."""
    kept: list[_Row] = []
    for row in rows:
        for place, first in enumerate(kept):
            if _repeats(row, first):
                twins = {result.keys.weights: result for result in row.results}
                results = [_joined(own, twins[own.keys.weights]) for own in first.results]
                kept[place] = replace(first, results=results)
                break
        else:
            kept.append(row)
    return kept


def _repeats(row: _Row, other: _Row) -> bool:
    if (row.label, row.fields) != (other.label, other.fields):
        return False
    shared = row.results[0].outcomes.keys() & other.results[0].outcomes.keys()

    def findings(results: list[Result]) -> set[str]:
        return {
            fingerprint([r.keys.weights, _setting(r), name, r.test_key(name), outcome.metrics()])
            for r in results
            for name, outcome in r.outcomes.items()
            if name in shared
        }

    return bool(shared) and findings(row.results) == findings(other.results)


def _joined(first: Result, second: Result) -> Result:
    if second.outcomes.keys() <= first.outcomes.keys():
        return replace(first, robustness=first.robustness or second.robustness)
    datasets = first.about["datasets"]
    about = first.about | {
        "counts": second.about.get("counts", {}) | first.about.get("counts", {}),
        "datasets": datasets + [each for each in second.about["datasets"] if each not in datasets],
        "notes": list(dict.fromkeys(first.about["notes"] + second.about["notes"])),
    }
    return replace(
        first,
        about=about,
        outcomes=first.outcomes | second.outcomes,
        robustness=first.robustness or second.robustness,
        tests={name: each.test_key(name) for each in (first, second) for name in each.outcomes},
        files=(first.files or {}) | (second.files or {}),
    )


def _setting(result: Result) -> dict[str, str]:
    return {
        "data": dataset_label(result.about["datasets"][0]),
        "embedder": result.about["embedder"]["name"],
        "split": result.about["split"],
        "convention": result.about["conventions"]["name"],
    }


def _labelled(rows: list[_Row]) -> dict[str, list[Result]]:
    """Every row says where its setting is not the others'. Namesakes also say how they differ."""
    settings = [_setting(row.results[0]) for row in rows]
    varied = _differing(settings)
    namesakes = defaultdict(list)
    for row, setting in zip(rows, settings, strict=True):
        namesakes[", ".join([row.label, *(f"{n}={setting[n]}" for n in varied)])].append(row)
    labels: dict[_Row, str] = {}
    for label, group in namesakes.items():
        labels |= {
            row: ", ".join([label, *tags]) for row, tags in zip(group, _tags(group), strict=True)
        }
    labelled: dict[str, list[Result]] = {}
    for row in rows:
        label = labels[row]
        while label in labelled:  # A variant may be named just as another row has come to be.
            label += f", {row.run}"
        labelled[label] = row.results
    return labelled


def _tags(rows: list[_Row]) -> list[list[str]]:
    fields = _differing([row.fields for row in rows])
    tags = [
        [
            f"{field.removesuffix('.name').rpartition('.')[2]}={row.fields[field]}"
            for field in fields
            if field in row.fields
        ]
        for row in rows
    ]
    if len(fields) <= _MOST_FIELDS and len(set(map(tuple, tags))) == len(rows):
        return tags
    return [[row.run] for row in rows]


def _differing(settings: list[dict[str, Any]]) -> list[str]:
    fields = dict.fromkeys(field for each in settings for field in each)
    return [field for field in fields if len({repr(each.get(field)) for each in settings}) > 1]
