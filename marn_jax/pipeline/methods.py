"""The methods that an experiment trains or loads, and where each is kept."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from marn_jax.aggregators.calling import is_trainable
from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.registry import (
    AGGREGATORS,
    BUILT_IN,
    build_module,
    model_fields,
)
from marn_jax.errors import InputError, require_choice
from marn_jax.faces.cues import BUILT_IN_CUES, CROP_CUES
from marn_jax.features.extras import ExtraType
from marn_jax.inference.saved import BUNDLED, load_aggregator, locate_aggregator, weights_key
from marn_jax.inference.trained import Aggregator
from marn_jax.options import options_of
from marn_jax.pipeline.unrecorded import is_unrecorded, origin_in
from marn_jax.pipeline.workdir import read_record, recorded_options
from marn_jax.settings import Experiment, TrainSettings
from marn_jax.source_code import code_key
from marn_jax.training.losses.registry import BUILT_IN_LOSSES, LOSSES
from marn_jax.training.recipes import for_baseline, loss_of, resolve_recipe

_USUAL_SIZE = 128


@dataclass(frozen=True, eq=False)
class Loaded:
    aggregator: Aggregator
    folder: Path
    key: str


@dataclass(frozen=True, eq=False)
class Method:
    """The experiment's model, kept in the workdir itself, or a baseline, kept below it."""

    name: str
    module: AggregatorModule
    folder: Path
    pretrained: Loaded | None
    learns: bool
    train: TrainSettings  # With its recipe filled in, if it learns.
    code: str  # The hash of a user's own method and cues.

    @property
    def model(self) -> dict[str, Any]:
        return {"name": self.name} | options_of(self.module)

    def identity(self, experiment: Experiment) -> dict[str, Any]:
        """All of the config that decides its weights. Data is known by content, not by path."""
        data = asdict(experiment.data)
        split_seed = data.pop("split_seed") or 0
        del data["path"]
        identity = {
            "model": self.model,
            "the pretrained weights' hash": self.pretrained.key if self.pretrained else "",
            "seed": experiment.seed,
            "data": data,
        }
        if not self.learns:
            return identity
        train = asdict(self.train)
        del train["data"], train["checkpoint_every"]
        # As text, since a name that only one side has is a difference too.
        train |= {
            name: json.dumps(values, sort_keys=True)
            for name, values in (
                ("group_rates", self.train.group_rates),
                ("loss_options", _loss_options(self.train)),
            )
        }
        identity |= loss_identity(self.train.loss)
        data["split_seed"] = split_seed
        return identity | {"train": train, f"the hash of {self.name}'s code": self.code}


def loss_identity(name: str | None) -> dict[str, str]:
    if name is None or name in BUILT_IN_LOSSES or name not in LOSSES:
        return {}
    return {f"the hash of the {name} loss's code": code_key(LOSSES[name])}


def _loss_options(train: TrainSettings) -> dict[str, Any]:
    """Those that are not at their defaults, however the command line spelt them."""
    given, usual = (options_of(loss_of(each)) for each in (train, replace(train, loss_options={})))
    return {name: value for name, value in given.items() if value != usual[name]}


def _code(name: str, module: AggregatorModule) -> str:
    own = [] if name in BUILT_IN else [type(module)]
    cues = sorted((CROP_CUES.keys() - BUILT_IN_CUES) & set(module.extras))
    return " ".join(code_key(each) for each in (*own, *map(CROP_CUES.get, cues)))


def load_pretrained(source: str | Path) -> Loaded:
    folder = locate_aggregator(source)
    aggregator = load_aggregator(folder)
    if is_unrecorded(aggregator):
        aggregator = replace(aggregator, about=aggregator.about | origin_in(folder))
    return Loaded(aggregator, folder, weights_key(aggregator))


def with_kept_weights(experiment: Experiment, workdir: Path) -> Experiment:
    """A workdir has a copy of what it loaded, which serves once the original is gone."""
    source = experiment.pretrained
    if not source or source in BUNDLED or "://" in source or Path(source).expanduser().exists():
        return experiment
    for folder in (workdir, *workdir.glob("baselines/*")):
        if (record := read_record(folder)) and record["config"]["pretrained"] == source:
            identity = record["identity"]
            if identity.get("the pretrained weights' hash", identity.get("pretrained")):
                return replace(experiment, pretrained=str(folder))
    return experiment


def with_its_model(
    experiment: Experiment,
    asked_for: Collection[str],
    others: Collection[str] = (),
    load: Callable[[str], Loaded] = load_pretrained,
) -> Experiment:
    """Lets `pretrained` name the model, unless it is for a baseline or one of `others`.

    `asked_for` are the fields set on top of a config. Where they change the method, the config's
    fields for its own method fall away.
    """
    name = experiment.model.get("name", "")
    if experiment.pretrained:
        loaded = load(experiment.pretrained).aggregator.name
        if loaded not in (name, *experiment.baselines, *others):
            if "model.name" in asked_for:
                raise InputError(
                    f"pretrained holds {loaded}, and model.name is {name}; drop one of the two, "
                    f"or add {loaded} to baselines"
                )
            name = loaded
    if name == experiment.model.get("name") and "model.name" not in asked_for:
        return experiment
    return replace(experiment, model=fields_for(name, experiment.model, asked_for))


def fields_for(name: str, model: dict[str, Any], asked_for: Collection[str] = ()) -> dict[str, Any]:
    """The model section for the method `name`, less the fields that are only other methods'."""
    foreign = {field for method in AGGREGATORS for field in model_fields(method)}
    foreign -= {*model_fields(name), *(path.removeprefix("model.") for path in asked_for)}
    return {field: value for field, value in model.items() if field not in foreign} | {"name": name}


def methods_of(
    experiment: Experiment, workdir: Path, load: Callable[[str], Loaded] = load_pretrained
) -> list[Method]:
    """The baselines, each as it comes, and then the model with its fields."""
    options = dict(experiment.model)
    main = options.pop("name", "")
    require_fields(main, options)
    loaded = load(experiment.pretrained) if experiment.pretrained else None

    def method(name: str, folder: Path, options: dict[str, Any]) -> Method:
        own = loaded if loaded and loaded.aggregator.name == name else None
        module = build_module(name, (own.aggregator.options if own else {}) | options)
        if own:
            _require_loadable(own, options_of(module), experiment.data.closed_set)
        learns = not own and (experiment.data.closed_set or _learns(module))
        train = experiment.train if name == main else for_baseline(experiment.train)
        if learns:
            train = resolve_recipe(train, module, experiment.data.closed_set)
            loss_of(train)
        return Method(name, module, folder, own, learns, train, _code(name, module))

    folders = {name: workdir / "baselines" / name for name in experiment.baselines if name != main}
    baselines = [method(name, folder, recorded_options(folder)) for name, folder in folders.items()]
    return [*baselines, method(main, workdir, options)]


def require_fields(name: str, fields: Collection[str]) -> None:
    for field in fields:
        if field not in model_fields(name):
            known = {f"model.{each}" for method in AGGREGATORS for each in model_fields(method)}
            require_choice("field", f"model.{field}", ["model.name", *sorted(known)])
            owners = [method for method in AGGREGATORS if field in model_fields(method)]
            raise InputError(
                f"{name} has no model.{field}; drop it, or set model.name to a method that has: "
                + ", ".join(owners)
            )


def _require_loadable(loaded: Loaded, options: dict[str, Any], closed_set: bool) -> None:
    aggregator = loaded.aggregator
    own = options_of(build_module(aggregator.name, aggregator.options))
    if changed := [field for field in own if options[field] != own[field]]:
        raise InputError(
            f"model.{changed[0]} differs from that of the pretrained weights, and cannot change; "
            "drop it, or drop pretrained"
        )
    if closed_set and "classes" not in aggregator.about:
        raise InputError(
            f"{loaded.folder} has no classifier, as data.closed_set needs; drop pretrained"
        )


@cache
def _learns(module: AggregatorModule) -> bool:
    # The features' size is not known yet. A method that refuses this one is tried on theirs later.
    with suppress(Exception):
        return is_trainable(module, _USUAL_SIZE, dict.fromkeys(module.extras, ExtraType()))
    return True
