"""From a config to finished results: what `marn run` and `marn_jax.run` share."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from marn_jax.devices import wait_for_hosts
from marn_jax.libraries import keep_compiled_programs, quieten_libraries
from marn_jax.pipeline.cells import methods_named
from marn_jax.pipeline.configs import load_experiment
from marn_jax.pipeline.first_release import as_begun
from marn_jax.pipeline.job import job_of
from marn_jax.pipeline.methods import with_its_model, with_kept_weights
from marn_jax.pipeline.restart import start_over
from marn_jax.pipeline.stages import run_stages
from marn_jax.pipeline.stores import Shard
from marn_jax.pipeline.sweeps import is_sweep, run_sweep
from marn_jax.pipeline.workdir import local_folder
from marn_jax.settings import Experiment


def run(
    config: Any,
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    restart: bool = False,
) -> dict[str, Any]:
    """`marn run`. Returns the contents of the workdir's `results.json`.

    `config` is a bundled config's name, a file or a `ConfigDict`, and `overrides` are such as
    `{"train.steps": 5}`. With `restart`, what the workdir holds is first deleted.
    """
    quieten_libraries()
    keep_compiled_programs()
    folder, overrides = local_folder(workdir), dict(overrides or {})
    experiment = in_workdir(load_experiment(config, folder, overrides), folder, overrides, restart)
    run_experiment(experiment, folder)
    wait_for_hosts()
    return json.loads((folder / "results.json").read_bytes())


def in_workdir(
    experiment: Experiment, workdir: Path, asked_for: Collection[str], restart: bool = False
) -> Experiment:
    """The experiment as it carries on in this workdir, or starts over there."""
    if not restart:
        experiment = with_kept_weights(as_begun(experiment, workdir), workdir)
    experiment = with_its_model(experiment, asked_for, methods_named(experiment.sweep))
    return start_over(experiment, workdir) if restart else experiment


def run_experiment(experiment: Experiment, workdir: Path, shard: Shard | None = None) -> None:
    if is_sweep(experiment):
        run_sweep(experiment, workdir, shard)
    else:
        run_stages(job_of(experiment, workdir), "report")
