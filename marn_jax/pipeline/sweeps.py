"""Runs a sweep's cells through the stages, and reports on them as one table."""

import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

from marn_jax.devices import is_leader, on_accelerator, shared_folder
from marn_jax.errors import InputError
from marn_jax.files import exclusive, write_text
from marn_jax.pipeline import workdir as workdirs
from marn_jax.pipeline.cells import Cell, cells_of, label_of
from marn_jax.pipeline.data import Memo
from marn_jax.pipeline.evaluation import load_results
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.stages import run_stages
from marn_jax.pipeline.stores import Shard
from marn_jax.pipeline.training import claim
from marn_jax.reporting.results import Result, write_results
from marn_jax.settings import Experiment, SweepSettings
from marn_jax.training.aggregation import AggregatorTraining
from marn_jax.training.loop import train

_SEEDS_AT_ONCE = 8


def is_sweep(experiment: Experiment) -> bool:
    return experiment.sweep != SweepSettings()


def run_sweep(experiment: Experiment, workdir: Path, shard: Shard | None = None) -> None:
    """Runs the i-th of n shares of the cells. Whichever share ends last writes the report."""
    cells, memo = _checked_cells(experiment, workdir), Memo()
    mine = cells[shard[0] :: shard[1]] if shard else cells
    for cell in mine:  # A command that is refused is one error, and changes nothing.
        run_stages(cell.job, "audit", memo=memo)
    with shared_folder(workdir):
        workdirs.record(workdir, experiment, {})
    if on_accelerator():
        _train_seeds_together(mine, memo)
    failed = []
    for number, cell in enumerate(mine, 1):
        print(
            f"[{number}/{len(mine)}] {cell.label}, seed {cell.job.experiment.seed}", file=sys.stderr
        )
        try:
            run_stages(cell.job, "evaluate", memo=memo)
            cell.error_path.unlink(missing_ok=True)
        except workdirs.WorkdirConflict:
            raise
        except Exception as error:  # Whatever went wrong, the other cells can still run.
            failed.append(cell)
            if is_leader():
                write_text(cell.error_path, traceback.format_exc())
            print(f"  failed: {error}", file=sys.stderr)
    if not is_leader():
        return
    results = [None if cell in failed else _result(cell.job) for cell in cells]
    if all(result or cell.error_path.exists() for cell, result in zip(cells, results, strict=True)):
        _report(cells, results, experiment, workdir)
    else:
        print("this shard is done; the last one to finish writes the report")
    if failed:
        raise InputError(f"{len(failed)} of {len(mine)} cells failed; see {failed[0].error_path}")


def report_sweep(experiment: Experiment, workdir: Path) -> None:
    cells = _checked_cells(experiment, workdir)
    if is_leader():
        _report(cells, [_result(cell.job) for cell in cells], experiment, workdir)


def _checked_cells(experiment: Experiment, workdir: Path) -> list[Cell]:
    cells = cells_of(experiment, workdir)
    workdirs.require_sweep(workdir)
    for cell in cells:
        cell.job.require_same_config()
    return cells


def _result(job: Job) -> Result | None:
    """None unless the cell has finished, with the settings that it has now."""
    try:
        [[result]] = load_results(job).values()
    except InputError:
        return None
    return result


def _train_seeds_together(cells: list[Cell], memo: Memo) -> None:
    """Takes each row's seeds to their last checkpoint under one `vmap`."""
    rows: dict[str, list[Job]] = {}
    for cell in cells:
        if cell.job.methods[0].learns and not cell.job.experiment.trains_embedder:
            rows.setdefault(cell.label, []).append(cell.job)
    for label, jobs in rows.items():
        for start in range(0, len(jobs) - 1, _SEEDS_AT_ONCE):
            try:
                with ExitStack() as stack:
                    tasks: dict[Path, AggregatorTraining] = {}
                    for job in jobs[start : start + _SEEDS_AT_ONCE]:
                        inputs = run_stages(job, "embed", memo=memo)
                        waiting = stack.enter_context(claim(job, *inputs))
                        tasks |= {
                            m.folder: task for m, task in waiting.items() if task and task.learns
                        }
                    if tasks:
                        train(list(tasks.values()), jobs[0].experiment.train, list(tasks))
            # One seed may diverge, or all may not fit. Each then carries on from its checkpoint.
            except Exception as error:
                print(f"{label}: training seeds one by one, as {error}", file=sys.stderr)


def _report(
    cells: list[Cell], results: list[Result | None], experiment: Experiment, workdir: Path
) -> None:
    from marn_jax.reporting.report import write_report

    if not any(results):
        failed = next((cell.error_path for cell in cells if cell.error_path.exists()), None)
        raise InputError(
            f"no cell of {workdir} has finished with these settings; "
            + (f"see {failed}" if failed else "run `marn sweep`")
        )
    rows: dict[str, list[Result]] = {}
    modes: dict[str, dict[int, str]] = {}  # series -> K -> row
    inputs: dict[str, str] = {}
    missing = []
    for cell, result in zip(cells, results, strict=True):
        own = cell.job.experiment
        if not result:
            missing.append(f"{cell.label} (seed {own.seed})")
            continue
        rows.setdefault(cell.label, []).append(result)
        asked = repr(
            [
                cell.job.sections,
                own.embedder,
                own.evaluate,
                own.trains_embedder and cell.job.workdir,
            ]
        )
        if inputs.setdefault(asked, result.keys.inputs) != result.keys.inputs:
            raise InputError(
                f"the cells of {workdir} were scored on different data or embedders; "
                "run `marn sweep` again, on every shard, with one config"
            )
        if "model.modes" in cell.point:
            others = {field: value for field, value in cell.point.items() if field != "model.modes"}
            series = label_of(cell.variant, others) or own.model["name"]
            modes.setdefault(series, {})[int(cell.point["model.modes"])] = cell.label
    with exclusive(workdir):
        write_results(workdir, rows, missing=missing)
        print(write_report(workdir / "report", rows, experiment.report, modes, missing))
