"""Starting over: deletes what earlier runs wrote in a workdir, and nothing else."""

import shutil
import uuid
from dataclasses import replace
from pathlib import Path

from marn_jax.devices import is_leader, shared_folder
from marn_jax.errors import InputError
from marn_jax.pipeline.cells import cells_of
from marn_jax.pipeline.data import Memo
from marn_jax.pipeline.job import Job, job_of
from marn_jax.pipeline.stages import run_stages
from marn_jax.pipeline.sweeps import is_sweep
from marn_jax.pipeline.training import set_up
from marn_jax.pipeline.workdir import read_record
from marn_jax.reporting.results import discard_report
from marn_jax.reporting.score_files import discard_scores
from marn_jax.settings import READER, Experiment

# The record goes last, so that a restart that is interrupted can be given again.
_WRITTEN = (
    *("results.json", "evaluation.json", "outcomes.npz", "metrics.jsonl", "tensorboard"),
    *("aggregator.json", "aggregator.safetensors", "aggregator_source.py"),
    *("checkpoints", "checkpoints.txt", "baselines", "cells", "embedder", "config.json"),
)


def start_over(experiment: Experiment, workdir: Path) -> Experiment:
    """The new run is checked first, so that a mistake in it costs nothing."""
    experiment = replace(experiment, data=replace(experiment.data, reader=READER))
    if not (read_record(workdir) or read_record(workdir / "embedder")):
        return experiment
    scratch, memo = workdir / uuid.uuid4().hex, Memo()  # The audit writes nothing there.
    if is_sweep(experiment):
        jobs = [cell.job for cell in cells_of(experiment, scratch)]
    else:
        jobs = [job_of(experiment, scratch)]
    for job in jobs:
        _require_inputs_elsewhere(job, workdir)
        audit = run_stages(job, "audit", memo=memo).audit
        if not job.experiment.trains_embedder:  # Else there are no features to check methods on.
            stores = run_stages(job, "embed", memo=memo).stores
            for method in job.methods:
                set_up(job, method, audit, stores)
    with shared_folder(workdir):
        if is_leader():
            _clear(workdir)
    return experiment


def _clear(workdir: Path) -> None:
    discard_report(workdir / "report")
    discard_scores(workdir)
    for path in (workdir / name for name in _WRITTEN):
        if path.name == "embedder" and not read_record(path):  # It is the user's own.
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _require_inputs_elsewhere(job: Job, workdir: Path) -> None:
    weights = {
        "pretrained": job.experiment.pretrained,
        "embedder.name": job.experiment.embedder.name,
    }
    inputs = [*weights.items(), *(("data.path", data.path) for data in job.sections.every)]
    for field, given in inputs:
        path, home = Path(given).expanduser().resolve(), workdir.resolve()
        is_written = any(path.is_relative_to(home / name) for name in _WRITTEN)
        if given and path.exists() and (is_written or (field in weights and path == home)):
            raise InputError(
                f"--restart would delete {given}, which is this run's {field}; "
                "copy it elsewhere, or choose another --workdir"
            )
