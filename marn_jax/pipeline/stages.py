"""One experiment in one workdir. Every stage resumes, or does nothing if it had finished."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marn_jax.aggregators.trained import has_parameters, is_saved, load_aggregator
from marn_jax.devices import is_leader, shared_folder, wait_for_hosts
from marn_jax.errors import InputError
from marn_jax.features.media import with_splits
from marn_jax.features.store import FeatureStore, dataset_label
from marn_jax.pipeline import workdir as workdirs
from marn_jax.pipeline.assessment import Assessment, Trial
from marn_jax.pipeline.data import Shard, Source, other_data
from marn_jax.pipeline.methods import Method, methods_of
from marn_jax.pipeline.people import overlap_notes, without_test_people
from marn_jax.reporting.results import Result, write_results
from marn_jax.settings import QUALITIES, DataSettings, EmbedderSettings, Experiment
from marn_jax.training.aggregation import AggregatorTraining

if TYPE_CHECKING:
    from marn_jax.pipeline.backbones import BackboneRun


class Run:
    def __init__(
        self,
        experiment: Experiment,
        workdir: Path,
        sources: Callable[[DataSettings, EmbedderSettings], Source] | None = None,
    ):
        """A sweep passes `sources`, so that its cells share their data."""
        self.experiment, self.workdir = experiment, workdir
        self._open_source = sources or cache(Source)
        self._methods = methods_of(experiment, workdir)
        self.trains_embedder = bool(experiment.backbone.name or experiment.backbone.fine_tune)

    def prepare(self, shard: Shard | None = None) -> None:
        if self.trains_embedder:  # The other datasets follow once there is an embedder.
            self._backbone.pictures.prepare(shard)
            return
        for source in self._all_sources():
            if not source.has_pictures:
                _ = source.store  # There is nothing to prepare, but the file can be checked.
            elif not source.pictures.prepare(shard):
                print("this shard is done; the last one to finish packs the dataset")

    def embed(self, shard: Shard | None = None) -> None:
        for source in self._all_sources():
            if not source.embed(shard):
                print("this shard is done; the last one to finish completes the store")
            elif source.store and is_leader():
                frames, dimension = source.store.features.shape
                print(
                    f"{dataset_label(source.store.provenance['dataset'])}: "
                    f"{frames:,} features of {dimension} values"
                )

    def train(self) -> None:
        with self.claim() as waiting:
            for method, training in waiting.items():
                aggregator = training.run(method.folder) if training else method.pretrained
                if aggregator and is_leader():
                    aggregator.save(method.folder)

    @contextmanager
    def claim(self) -> Iterator[dict[Method, AggregatorTraining | None]]:
        """Holds the workdir. Gives each unsaved method's training, or None if it is loaded."""
        self._require_same_run()
        experiment, store = self.experiment, self.training_store
        # All are checked before any is recorded, so that a mistake does not claim the workdir.
        trainings = {
            method: AggregatorTraining(
                method.name,
                method.module,
                store,
                experiment.train,
                experiment.seed,
                experiment.data.closed_set,
            )
            for method in self._methods
            if not (method.pretrained or is_saved(method.folder))
        }
        for method in self._methods:
            if method.pretrained:
                method.pretrained.require_embedder(store.provenance["embedder"], store.dimension)
        with shared_folder(self.workdir):
            self._require_same_run()
            waiting = [method for method in self._methods if not is_saved(method.folder)]
            wait_for_hosts()
            for method in self._methods:
                alone = replace(
                    experiment, model=experiment.model | {"name": method.name}, baselines=()
                )
                own = experiment if method.folder == self.workdir else alone
                workdirs.record(
                    method.folder, own, method.identity(experiment) | self._data_identity()
                )
            yield {method: trainings.get(method) for method in waiting}

    def evaluate(self) -> None:
        self._require_same_run()
        for method in self._methods:
            learns = not method.pretrained and has_parameters(method.module, self.store.dimension)
            if (learns or self.experiment.data.closed_set) and not is_saved(method.folder):
                raise InputError(
                    f"{self.workdir} holds no trained {method.name}; run `marn train` first"
                )
        self.train()  # Averages and loaded weights need only their record.
        assessment = self.assessment
        with shared_folder(self.workdir):
            waiting = [m for m in self._methods if not Result.is_current(m.folder, assessment.key)]
            wait_for_hosts()
            for method in waiting:
                result = self._score(method)
                if is_leader():
                    result.save(method.folder)
            if is_leader():
                write_results(self.workdir, self.results())

    def report(self) -> None:
        from marn_jax.reporting.report import write_report

        for method in self._methods:
            workdirs.require_same(method.folder, method.identity(self.experiment))
        results, folder = self.results(), self.workdir / "report"
        if self._source.can_show_crops and self.store.media.is_video.any():
            self._draw_attention(folder / "attention.png")
        if is_leader():
            print(write_report(folder, results, self.experiment.report))

    def statistics(self) -> None:
        from marn_jax.pipeline.statistics import write_statistics

        if not self._source.has_pictures:
            raise InputError("statistics need pictures; choose a dataset, such as --config=folder")
        self._source.pictures.prepare()
        folder = self.workdir / "statistics"
        write_statistics(
            self._source.pictures.dataset, self.experiment.detect.blur_thresholds, folder
        )
        print(f"Statistics and figures: {folder}")

    def results(self) -> dict[str, list[Result]]:
        return {method.name: [Result.load(method.folder)] for method in self._methods}

    @cached_property
    def store(self) -> FeatureStore:
        """The experiment's own features, with their splits."""
        return self._with_splits(self._source, self.experiment.data.closed_set)

    @cached_property
    def training_store(self) -> FeatureStore:
        if not self.experiment.train.data:
            return self.store
        store = self._with_splits(self._other_source(self.experiment.train.data))
        return without_test_people(store, self._tested.values())

    @cached_property
    def assessment(self) -> Assessment:
        trials = {prefix: Trial(store, store) for prefix, store in self._tested.items()}
        if not self.experiment.evaluate.qualities:
            return Assessment(self.experiment, trials)
        closed_set = self.experiment.data.closed_set
        stores = {name: self._with_splits(twin, closed_set) for name, twin in self._twins().items()}
        own = {}
        for pair in self.experiment.evaluate.qualities:
            probes, gallery = pair.split("_to_")
            own[f"{pair}/"] = Trial(stores[probes], stores[gallery], (probes, gallery))
        del trials[""]
        return Assessment(self.experiment, own | trials)

    @cached_property
    def _backbone(self) -> "BackboneRun":
        from marn_jax.pipeline.backbones import BackboneRun

        return BackboneRun(self.experiment, self.workdir)

    @cached_property
    def _embedder(self) -> EmbedderSettings:
        return self._backbone.train() if self.trains_embedder else self.experiment.embedder

    @cached_property
    def _source(self) -> Source:
        return self._open_source(self.experiment.data, self._embedder)

    @cached_property
    def _tested(self) -> dict[str, FeatureStore]:
        stores = {"": self.store}
        for entry in self.experiment.evaluate.also:
            if (prefix := entry.partition("=")[0] + "/") in stores:
                raise InputError(
                    f"evaluate.also names {prefix[:-1]} twice; score the second in another run"
                )
            stores[prefix] = self._with_splits(self._other_source(entry))
        return stores

    def _other_source(self, entry: str) -> Source:
        return self._open_source(other_data(entry, self.experiment.data), self._embedder)

    def _all_sources(self) -> list[Source]:
        entries = filter(None, (self.experiment.train.data, *self.experiment.evaluate.also))
        sources = [self._source, *self._twins().values(), *map(self._other_source, entries)]
        return list(dict.fromkeys(sources))

    def _twins(self) -> dict[str, Source]:
        """The experiment's own data at each quality that is scored."""
        data, pairs = self.experiment.data, self.experiment.evaluate.qualities
        return {
            name: self._open_source(replace(data, degrade=QUALITIES[name]), self._embedder)
            for pair in pairs
            for name in pair.split("_to_")
        }

    def _with_splits(self, source: Source, closed_set: bool = False) -> FeatureStore:
        return replace(
            source.store, media=with_splits(source.store.media, self.experiment.seed, closed_set)
        )

    def _data_identity(self) -> dict[str, Any]:
        store = self.training_store
        return {
            "the data's fingerprint": store.provenance["dataset"]["fingerprint"],
            "media kept out as test people's": int((store.media.splits == "removed").sum()),
            "embedder": {"flip": False} | store.provenance["embedder"],
        }

    def _require_same_run(self) -> None:
        for method in reversed(self._methods):
            workdirs.require_same(method.folder, method.identity(self.experiment))
        for source in self._all_sources():  # Find every dataset before embedding any.
            _ = source.has_pictures and source.pictures
        for method in reversed(self._methods):
            workdirs.require_same(method.folder, self._data_identity())

    def _score(self, method: Method) -> Result:
        aggregator = load_aggregator(method.folder)
        training = {
            "model": method.model,
            "seed": self.experiment.seed,
            "parameters": aggregator.parameter_count,
        }
        training |= {
            k: aggregator.about[k]
            for k in ("dataset", "step", "validation")
            if k in aggregator.about
        }
        notes = [note for source in self._all_sources() for note in source.notes()]
        if aggregator.variables:
            trained_on = None if method.pretrained else self.training_store
            notes += overlap_notes(method.name, aggregator.about, trained_on, self._tested.values())
        return self.assessment.score(aggregator, training, notes)

    def _draw_attention(self, path: Path) -> None:
        from marn_jax.reporting.attention import draw_attention, example_clips, shown_frames

        aggregators = [load_aggregator(method.folder) for method in self._methods]
        media, pictures, clips = self.store.media, self._source.pictures, []
        pictures.prepare()
        for row in example_clips(media, self.experiment.evaluate.split):
            frames, first = self.store.frames(row), int(media.offsets[row])
            weights = {
                each.name: each.attention(frames) for each in aggregators if each.has_attention
            }
            crops = [pictures.dataset.read_crop(first + i) for i in shown_frames(len(frames))]
            clips.append((crops, weights))
        if clips and is_leader():
            draw_attention(path, clips)
