"""A sweep's cells: variants x grid x seeds, each an experiment in a workdir of its own."""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from marn_jax.errors import InputError
from marn_jax.fields import as_sequence, build, flatten, overridden
from marn_jax.files import fingerprint
from marn_jax.pipeline import methods
from marn_jax.pipeline.first_release import as_it_ran
from marn_jax.pipeline.job import Job, as_one_table, job_of
from marn_jax.pipeline.workdir import recorded_options
from marn_jax.settings import Experiment, SweepSettings
from marn_jax.training.recipes import LOSS_FIELDS, for_baseline

MOST_CELLS = 100_000
_OF_THE_TEST = ("data.", "evaluate.", "embedder.", "backbone.")
_OF_PICTURES = (
    "embedder.",
    *(f"data.{n}" for n in ("detector", "align", "cropped", "frame_step")),
)


@dataclass(frozen=True)
class Cell:
    variant: str
    point: dict[str, Any]  # Its place on the grid.
    job: Job

    @property
    def label(self) -> str:
        return label_of(self.variant, self.point) or self.job.experiment.model["name"]

    @property
    def error_path(self) -> Path:
        return self.job.workdir / "error.txt"


def cells_of(experiment: Experiment, workdir: Path) -> list[Cell]:
    """Every cell, checked. The baselines join as rows of their own."""
    sweep, load = experiment.sweep, cache(methods.load_pretrained)
    grid = {field: as_sequence(values) for field, values in flatten(sweep.grid).items()}
    seeds = dict.fromkeys(grid.pop("seed", sweep.seeds) or [experiment.seed])
    count = math.prod(map(len, [*grid.values(), seeds, sweep.variants or [""]]))
    if not 0 < count <= MOST_CELLS:
        raise InputError(
            f"the sweep has {count:,} cells; sweep.grid must give from 1 to {MOST_CELLS:,}"
        )
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    # A baseline follows the grid wherever that changes the test. In release 0.1.0 it did not.
    shared = [
        field for field in grid if field.startswith(_OF_THE_TEST) and experiment.data.reader > 1
    ]
    rows: list[tuple[str, dict[str, Any] | None, dict[str, Any]]] = [
        (name, None, dict(zip(shared, values, strict=True)))
        for name in experiment.baselines
        for values in itertools.product(*(grid[field] for field in shared))
    ]
    rows += [
        (name, changes, point) for name, changes in _variants(sweep).items() for point in points
    ]

    base, cells = asdict(replace(experiment, baselines=(), sweep=SweepSettings())), {}
    for seed, (variant, changes, point) in itertools.product(seeds, rows):
        label = label_of(variant, point)
        name = "_".join([*re.findall(r"[\w.=-]+", label[:80], re.ASCII), fingerprint(label)[:6]])
        folder = workdir / "cells" / name / f"seed{seed}"
        if changes is None:
            train = asdict(for_baseline(experiment.train))
            config = base | {"model": recorded_options(folder), "train": train}
            changes = {"model.name": variant}
        else:
            config = base
        own = _experiment(config, changes | point | {"seed": seed}, load)
        if variant in experiment.baselines and own.model["name"] != variant:
            raise InputError(f"sweep.variants[{variant!r}] has a baseline's name; rename it")
        cells[folder] = Cell(
            variant, point, job_of(own, folder, methods.methods_of(own, folder, load))
        )
    _require_effects(experiment, list(cells.values()))
    jobs = as_one_table([cell.job for cell in cells.values()])
    return [replace(cell, job=job) for cell, job in zip(cells.values(), jobs, strict=True)]


def single_job(experiment: Experiment, workdir: Path) -> Job:
    """For the commands that take no notice of a sweep, whose model fields may be its variants'."""
    if experiment.sweep != SweepSettings():
        model = methods.fields_for(experiment.model["name"], experiment.model)
        experiment = replace(experiment, model=model)
    return job_of(experiment, workdir)


def methods_named(sweep: SweepSettings) -> list[str]:
    """Those that the variants and the grid set as `model.name`."""
    named = [
        changes["model.name"] for changes in _variants(sweep).values() if "model.name" in changes
    ]
    return named + as_sequence(flatten(sweep.grid).get("model.name", []))


def label_of(variant: str, point: dict[str, Any]) -> str:
    short = [field.rpartition(".")[2] for field in point]
    names = short if len(set(short)) == len(short) else list(point)
    parts = [
        str(value) if field == "model.name" else f"{name}={value}"
        for name, (field, value) in zip(names, point.items(), strict=True)
    ]
    return ", ".join(filter(None, [variant, *parts]))


def _variants(sweep: SweepSettings) -> dict[str, dict[str, Any]]:
    for variant, changes in sweep.variants.items():
        if not isinstance(changes, Mapping):
            raise InputError(f"sweep.variants[{variant!r}] must map fields to values")
        if "seed" in changes:
            raise InputError(f"sweep.variants[{variant!r}] sets seed; list seeds in sweep.seeds")
    return {variant: flatten(changes) for variant, changes in (sweep.variants or {"": {}}).items()}


def _experiment(
    config: dict[str, Any], changes: dict[str, Any], load: Callable[[str], methods.Loaded]
) -> Experiment:
    """The sweep's own `pretrained` and `model` fields go to the methods that they are for."""
    own = build(Experiment, overridden(config, changes))
    if own.pretrained and "pretrained" not in changes:
        is_its = load(own.pretrained).aggregator.name == own.model["name"]
        own = replace(own, pretrained=own.pretrained if is_its else "")
    own = methods.with_its_model(own, changes, load=load)
    return as_it_ran(replace(own, model=methods.fields_for(own.model["name"], own.model, changes)))


def _require_effects(experiment: Experiment, cells: list[Cell]) -> None:
    """Rows that differ in a field that nothing reads would pass for an ablation."""
    if experiment.data.reader > 1:  # A sweep of release 0.1.0 may have such fields throughout.
        unread = experiment.model.keys() - {f for cell in cells for f in cell.job.experiment.model}
        methods.require_fields(experiment.model["name"], unread)
    gridded = [cell for cell in cells if cell.point]
    for field in dict.fromkeys(field for cell in gridded for field in cell.point):
        if all(field.startswith(_unread_fields(cell.job)) for cell in gridded):
            raise InputError(
                f"sweep.grid varies {field}, which none of these runs reads, so every row would "
                "be the same; take it out of the grid"
            )
    variants: dict[str, list[Any]] = {}
    for cell in (cell for cell in cells if cell.variant in experiment.sweep.variants):
        variants.setdefault(cell.variant, []).append(_read_fields(cell.job))
    for (one, first), (other, second) in itertools.combinations(variants.items(), 2):
        if first == second and experiment.sweep.variants[one] != experiment.sweep.variants[other]:
            raise InputError(
                f"the variants {one!r} and {other!r} differ in nothing that their runs read, so "
                "their rows would be the same; take one out"
            )


def _read_fields(job: Job) -> dict[str, Any]:
    experiment, [method], unread = job.experiment, job.methods, _unread_fields(job)
    fields = flatten(asdict(replace(experiment, model=method.model, train=method.train)))
    return {field: value for field, value in fields.items() if not field.startswith(unread)}


def _unread_fields(job: Job) -> tuple[str, ...]:
    experiment, [method] = job.experiment, job.methods
    unread = ["report.", "detect.", "train.checkpoint_every", "backbone.checkpoint_every"]
    if not experiment.trains_embedder:
        unread.append("backbone.")
    if not any(data.has_pictures for data in job.sections.every):
        unread += _OF_PICTURES
        unread += [] if Path(experiment.data.path).expanduser().is_dir() else ["data.pattern"]
    if not method.learns:
        return (*unread, "train.")
    others = (field for loss, field in LOSS_FIELDS.items() if loss != method.train.loss)
    return (*unread, *(f"train.{field}" for field in others))
