"""The methods that an experiment trains or loads, and where each is kept."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.registry import AGGREGATORS, build_module, option_types, options_of
from marn_jax.aggregators.trained import Aggregator, load_aggregator
from marn_jax.errors import require_choice
from marn_jax.settings import Experiment
from marn_jax.training.step import resolve_recipe


@dataclass(frozen=True, eq=False)
class Method:
    """The experiment's model, kept in the workdir itself, or a baseline, kept below it."""

    name: str
    module: AggregatorModule
    folder: Path
    pretrained: Aggregator | None

    @property
    def model(self) -> dict[str, Any]:
        return {"name": self.name} | options_of(self.name, self.module)

    def identity(self, experiment: Experiment) -> dict[str, Any]:
        """All of the config that decides its weights. Data is known by content, not by path."""
        train = resolve_recipe(experiment.train, self.module, experiment.data.closed_set)
        return {
            "model": self.model,
            "pretrained": experiment.pretrained if self.pretrained else "",
            "seed": experiment.seed,
            "data": {key: value for key, value in asdict(experiment.data).items() if key != "path"},
            "train": {key: value for key, value in asdict(train).items() if key != "data"},
        }


def methods_of(experiment: Experiment, workdir: Path) -> list[Method]:
    """The baselines, then the model. Each takes those `model` fields that it has."""
    options = dict(experiment.model)
    main = options.pop("name", "")
    known = sorted({f"model.{field}" for method in AGGREGATORS for field in option_types(method)})
    for field in options:
        require_choice("field", f"model.{field}", ["model.name", *known])
    loaded = load_aggregator(experiment.pretrained) if experiment.pretrained else None
    folders = {name: workdir / "baselines" / name for name in experiment.baselines if name != main}
    return [
        Method(name, loaded.module, folder, loaded)
        if loaded and loaded.name == name
        else Method(name, build_module(name, options), folder, None)
        for name, folder in (folders | {main: workdir}).items()
    ]
