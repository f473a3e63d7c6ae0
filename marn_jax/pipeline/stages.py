"""One experiment in one workdir. Every stage resumes, or does nothing if it had finished."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.registry import AGGREGATORS, build_module, option_types, options_of
from marn_jax.aggregators.trained import Aggregator, has_parameters, is_saved, load_aggregator
from marn_jax.errors import InputError, require_choice
from marn_jax.evaluation.robustness import robustness_curves
from marn_jax.evaluation.scoring import CONVENTIONS, Scorer
from marn_jax.features.derived import IDENTIFICATIONS, derive_protocols
from marn_jax.features.media import with_splits
from marn_jax.features.protocols import Identification, Protocol
from marn_jax.features.store import FeatureStore
from marn_jax.files import exclusive, fingerprint
from marn_jax.pipeline import workdir as workdirs
from marn_jax.pipeline.data import Source
from marn_jax.reporting.results import Result, write_results
from marn_jax.settings import DataSettings, EmbedderSettings, Experiment
from marn_jax.training.aggregation import AggregatorTraining
from marn_jax.training.step import resolve_recipe

Sources = Callable[[DataSettings, EmbedderSettings], Source]


@dataclass(frozen=True)
class Method:
    """The experiment's model, kept in the workdir itself, or a baseline, kept below it."""

    name: str
    module: AggregatorModule
    folder: Path


class Run:
    def __init__(self, experiment: Experiment, workdir: Path, sources: Sources | None = None):
        """A sweep passes `sources`, so that its cells share their data."""
        self.experiment, self.workdir = experiment, workdir
        self._sources = sources or cache(Source)
        self._source = self._sources(experiment.data, experiment.embedder)
        self._methods = _methods(experiment, workdir)

    def prepare(self, shard: tuple[int, int] = (0, 1)) -> None:
        for source in (self._source, *self._other_sources.values()):
            source.prepare(shard)

    def embed(self) -> None:
        for source in (self._source, *self._other_sources.values()):
            frames, dimension = source.store.features.shape
            print(
                f"{source.store.provenance['dataset']['name']}: {frames:,} features of {dimension} values"
            )

    @cached_property
    def store(self) -> FeatureStore:
        """The experiment's own features, with their splits."""
        return self._split(self._source.store, self.experiment.data.closed_set)

    def train(self) -> None:
        self._require_same_run()
        experiment = self.experiment
        # All are checked before any is recorded, so that a mistake does not claim the workdir.
        waiting = {
            method.folder: AggregatorTraining(
                method.name,
                method.module,
                self.store,
                experiment.train,
                experiment.seed,
                experiment.data.closed_set,
            )
            for method in self._methods
            if not is_saved(method.folder)
        }
        with exclusive(self.workdir):
            self._require_same_run()
            for method in self._methods:
                alone = replace(
                    experiment, model=experiment.model | {"name": method.name}, baselines=()
                )
                own = experiment if method.folder == self.workdir else alone
                workdirs.record(method.folder, own, self._identity(method) | self._data_identity())
            for folder, training in waiting.items():
                if not is_saved(folder):
                    training.run(folder).save(folder)

    def evaluate(self) -> None:
        self._require_same_run()
        untrained = [method for method in self._methods if not is_saved(method.folder)]
        if any(has_parameters(method.module, self.store.dimension) for method in untrained):
            raise InputError(
                f"{self.workdir} holds no trained {untrained[-1].name}; run `marn train` first"
            )
        if untrained:
            self.train()  # Averages need no training, only their record.
        stores = {"": self.store} | {
            f"{name}/": self._split(source.store, closed_set=False)
            for name, source in self._other_sources.items()
        }
        settings = self.experiment.evaluate
        key = fingerprint([asdict(settings), [store.provenance for store in stores.values()]])
        with exclusive(self.workdir):
            for method in self._methods:
                if not Result.is_current(method.folder, key):
                    self._score(load_aggregator(method.folder), stores, key).save(method.folder)
            write_results(self.workdir, self.results())

    def results(self) -> dict[str, list[Result]]:
        return {method.name: [Result.load(method.folder)] for method in self._methods}

    def report(self) -> None:
        from marn_jax.reporting.report import write_report

        for method in self._methods:
            workdirs.require_same(method.folder, self._identity(method))
        results = self.results()
        folder = self.workdir / "report"
        if self._source.has_pictures and self.store.media.is_video.any():
            self._draw_attention(folder / "attention.png")
        print(write_report(folder, results, self.experiment.report))

    def statistics(self) -> None:
        from marn_jax.pipeline.statistics import write_statistics

        if not self._source.has_pictures:
            raise InputError("statistics need pictures; choose a dataset, such as --config=folder")
        self._source.prepare()
        folder = self.workdir / "statistics"
        write_statistics(self._source.dataset, self.experiment.detect.blur_thresholds, folder)
        print(f"Statistics and figures: {folder}")

    @cached_property
    def _other_sources(self) -> dict[str, Source]:
        sources = {}
        for entry in self.experiment.evaluate.also:
            name, _, path = entry.partition("=")
            if name in sources:
                raise InputError(
                    f"evaluate.also names {name} twice; score the second in another run"
                )
            data = replace(
                self.experiment.data,
                name=name,
                path=path or self.experiment.data.path,
                closed_set=False,
            )
            sources[name] = self._sources(data, self.experiment.embedder)
        return sources

    def _split(self, store: FeatureStore, closed_set: bool) -> FeatureStore:
        return replace(store, media=with_splits(store.media, self.experiment.seed, closed_set))

    def _identity(self, method: Method) -> dict[str, Any]:
        experiment = self.experiment
        return {
            "model": {"name": method.name} | options_of(method.name, method.module),
            "seed": experiment.seed,
            "data": {key: value for key, value in asdict(experiment.data).items() if key != "path"},
            "train": asdict(
                resolve_recipe(experiment.train, method.module, experiment.data.closed_set)
            ),
        }

    def _data_identity(self) -> dict[str, Any]:
        made_by = self.store.provenance
        return {
            "the data's fingerprint": made_by["dataset"]["fingerprint"],
            "embedder": made_by["embedder"],
        }

    def _require_same_run(self) -> None:
        for method in reversed(self._methods):
            workdirs.require_same(method.folder, self._identity(method))
        # Only now the data, which may take long to make.
        for method in reversed(self._methods):
            workdirs.require_same(method.folder, self._data_identity())

    def _protocols(self, store: FeatureStore) -> dict[str, Protocol]:
        settings = self.experiment.evaluate
        closed_set = store is self.store and self.experiment.data.closed_set
        if store.protocols and settings.split == "test":
            return {
                name: each
                for name, each in store.protocols.items()
                if name in (settings.protocols or [name])
            }
        return derive_protocols(store.media, settings.split, closed_set, settings.protocols)

    def _score(self, aggregator: Aggregator, stores: dict[str, FeatureStore], key: str) -> Result:
        settings = self.experiment.evaluate
        official = [name for store in stores.values() for name in store.protocols]
        for name in settings.protocols:
            require_choice("protocol", name, [*official, *IDENTIFICATIONS])
        outcomes, robustness = {}, {}
        for prefix, store in stores.items():
            dataset = store.provenance["dataset"]["name"]
            if store.dimension != aggregator.dimension:
                raise InputError(
                    f"{dataset} has features of {store.dimension} values, not {aggregator.dimension}"
                )
            protocols, scorer = self._protocols(store), Scorer(aggregator, store)
            if not protocols:
                raise InputError(
                    f"too few subjects in the {settings.split} split of {dataset}; it needs two, "
                    "with templates from different sources, that fit evaluate.protocols"
                )
            outcomes |= {prefix + name: scorer.score(each) for name, each in protocols.items()}
            first = next(iter(protocols.values()))
            if settings.robustness and not prefix and isinstance(first, Identification):
                robustness = robustness_curves(aggregator, store, first)
        about = {
            "split": settings.split,
            "embedder": self.store.provenance["embedder"],
            "datasets": [store.provenance["dataset"] for store in stores.values()],
            "conventions": CONVENTIONS,
        }
        training = {"seed": self.experiment.seed, "parameters": aggregator.parameter_count}
        training |= {
            name: aggregator.about[name]
            for name in ("step", "validation")
            if name in aggregator.about
        }
        return Result(key, about, training, outcomes, robustness)

    def _draw_attention(self, path: Path) -> None:
        from marn_jax.reporting.attention import draw_attention, example_clips, shown_frames

        aggregators = [load_aggregator(method.folder) for method in self._methods]
        media, clips = self.store.media, []
        self._source.dataset.prepare()
        for row in example_clips(media, self.experiment.evaluate.split):
            frames, first = self.store.frames(row), int(media.offsets[row])
            weights = {
                each.name: each.attention(frames) for each in aggregators if each.has_attention
            }
            crops = [
                next(self._source.dataset.read_crops(first + i)) for i in shown_frames(len(frames))
            ]
            clips.append((crops, weights))
        if clips:
            draw_attention(path, clips)


def _methods(experiment: Experiment, workdir: Path) -> list[Method]:
    """The baselines, then the model. Each takes those `model` fields that it has."""
    options = dict(experiment.model)
    name = options.pop("name", "")
    known = sorted({f"model.{field}" for method in AGGREGATORS for field in option_types(method)})
    for field in options:
        require_choice("field", f"model.{field}", ["model.name", *known])
    folders = {
        other: workdir / "baselines" / other for other in experiment.baselines if other != name
    }
    return [
        Method(each, build_module(each, options), folder)
        for each, folder in (folders | {name: workdir}).items()
    ]
