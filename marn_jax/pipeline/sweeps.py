"""Many experiments from one config: variants x grid x seeds, each in a workdir of its own."""

import itertools
import math
import re
import sys
import traceback
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from marn_jax.devices import is_bound_by_launches, is_leader, shared_folder
from marn_jax.errors import InputError
from marn_jax.fields import as_sequence, build, flatten, overridden
from marn_jax.files import exclusive, fingerprint, write_text
from marn_jax.pipeline import workdir as workdirs
from marn_jax.pipeline.data import Shard, Source
from marn_jax.pipeline.stages import Run
from marn_jax.reporting.results import Result, write_results
from marn_jax.settings import Experiment, SweepSettings
from marn_jax.training.loop import train

MOST_CELLS = 100_000
_SEEDS_AT_ONCE = 8


@dataclass(frozen=True)
class Cell:
    variant: str
    point: dict[str, Any]  # Its place on the grid.
    run: Run

    @property
    def label(self) -> str:
        return _label(self.variant, self.point) or self.run.experiment.model["name"]

    @property
    def is_finished(self) -> bool:
        return (self.run.workdir / "results.json").exists() and not self.error_path.exists()

    @property
    def error_path(self) -> Path:
        return self.run.workdir / "error.txt"


def is_sweep(experiment: Experiment) -> bool:
    return experiment.sweep != SweepSettings()


def run_sweep(experiment: Experiment, workdir: Path, shard: Shard | None = None) -> None:
    """Runs the i-th of n shares of the cells. Whichever share ends last writes the report."""
    cells = cells_of(experiment, workdir)
    mine = cells[shard[0] :: shard[1]] if shard else cells
    if mine and not mine[0].run.trains_embedder:
        _ = mine[0].run.training_store  # Missing data is one error, not a failure of every cell.
    with shared_folder(workdir):
        workdirs.record(workdir, experiment, {})
    if is_bound_by_launches():
        _train_seeds_together(mine)
    for number, cell in enumerate(mine, 1):
        print(
            f"[{number}/{len(mine)}] {cell.label}, seed {cell.run.experiment.seed}", file=sys.stderr
        )
        try:
            cell.run.train()
            cell.run.evaluate()
            cell.error_path.unlink(missing_ok=True)
        except Exception as error:  # Whatever went wrong, the other cells can still run.
            if is_leader():
                write_text(cell.error_path, traceback.format_exc())
            print(f"  failed: {error}", file=sys.stderr)
    if not is_leader():
        return
    if all(cell.is_finished or cell.error_path.exists() for cell in cells):
        _report(cells, experiment, workdir)
    else:
        print("this shard is done; the last one to finish writes the report")
    if failed := [cell for cell in mine if not cell.is_finished]:
        raise InputError(f"{len(failed)} of {len(mine)} cells failed; see {failed[0].error_path}")


def _train_seeds_together(cells: list[Cell]) -> None:
    """Takes each row's seeds to their last checkpoint under one `vmap`."""
    rows: dict[str, list[Run]] = {}
    for cell in cells:
        if not (cell.is_finished or cell.run.trains_embedder):
            rows.setdefault(cell.label, []).append(cell.run)
    for label, runs in rows.items():
        for start in range(0, len(runs) - 1, _SEEDS_AT_ONCE):
            try:
                with ExitStack() as stack:
                    tasks = {
                        method.folder: training
                        for run in runs[start : start + _SEEDS_AT_ONCE]
                        for method, training in stack.enter_context(run.claim()).items()
                        if training and training.learns
                    }
                    if tasks:
                        train(list(tasks.values()), runs[0].experiment.train, list(tasks))
            # One seed may diverge, or all may not fit. Each then carries on from its checkpoint.
            except Exception as error:
                print(f"{label}: training seeds one by one, as {error}", file=sys.stderr)


def report_sweep(experiment: Experiment, workdir: Path) -> None:
    if is_leader():
        _report(cells_of(experiment, workdir), experiment, workdir)


def _report(cells: list[Cell], experiment: Experiment, workdir: Path) -> None:
    from marn_jax.reporting.report import write_report

    finished = [cell for cell in cells if cell.is_finished]
    if not finished:
        failed = next((cell.error_path for cell in cells if cell.error_path.exists()), None)
        raise InputError(
            f"no cell of {workdir} has finished; "
            + (f"see {failed}" if failed else "run `marn sweep`")
        )
    rows: dict[str, list[Result]] = {}
    modes: dict[str, dict[int, str]] = {}  # series -> K -> row
    for cell in finished:
        [results] = cell.run.results().values()
        rows.setdefault(cell.label, []).extend(results)
        if "model.modes" in cell.point:
            others = {field: value for field, value in cell.point.items() if field != "model.modes"}
            series = _label(cell.variant, others) or cell.run.experiment.model["name"]
            modes.setdefault(series, {})[int(cell.point["model.modes"])] = cell.label
    missing = [
        f"{cell.label} (seed {cell.run.experiment.seed})" for cell in cells if not cell.is_finished
    ]
    with exclusive(workdir):
        write_results(workdir, rows)
        print(write_report(workdir / "report", rows, experiment.report, modes, missing))


def cells_of(experiment: Experiment, workdir: Path) -> list[Cell]:
    """Every cell, checked. The baselines join as rows of their own, outside the grid."""
    sweep, sources = experiment.sweep, cache(Source)
    grid = {field: as_sequence(values) for field, values in flatten(sweep.grid).items()}
    seeds = dict.fromkeys(grid.pop("seed", sweep.seeds) or [experiment.seed])
    count = math.prod(map(len, [*grid.values(), seeds, sweep.variants or [""]]))
    if not 0 < count <= MOST_CELLS:
        raise InputError(
            f"the sweep has {count:,} cells; sweep.grid must give from 1 to {MOST_CELLS:,}"
        )
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    rows: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
        (name, {"model.name": name}, {}) for name in experiment.baselines
    ]
    for variant, changes in (sweep.variants or {"": {}}).items():
        if not isinstance(changes, Mapping):
            raise InputError(f"sweep.variants[{variant!r}] must map fields to values")
        rows += [(variant, flatten(changes), point) for point in points]

    base = asdict(replace(experiment, baselines=(), sweep=SweepSettings()))
    cells = {}
    for seed, (variant, changes, point) in itertools.product(seeds, rows):
        config = overridden(base, changes | point | {"seed": seed})
        label = _label(variant, point)
        name = "_".join([*re.findall(r"[\w.=-]+", label[:80], re.ASCII), fingerprint(label)[:6]])
        folder = workdir / "cells" / name / f"seed{seed}"
        cells[folder] = Cell(variant, point, Run(build(Experiment, config), folder, sources))
    return list(cells.values())


def _label(variant: str, point: dict[str, Any]) -> str:
    short = [field.rpartition(".")[2] for field in point]
    names = short if len(set(short)) == len(short) else list(point)
    parts = [
        str(value) if field == "model.name" else f"{name}={value}"
        for name, (field, value) in zip(names, point.items(), strict=True)
    ]
    return ", ".join(filter(None, [variant, *parts]))
