"""The optional first stage of an experiment: training its own embedder."""

from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from marn_jax.devices import is_leader, shared_folder
from marn_jax.embedders.backbone import Backbone
from marn_jax.embedders.convolution import resolve_precision
from marn_jax.embedders.embedder import load_backbone
from marn_jax.errors import InputError
from marn_jax.features.media import with_splits
from marn_jax.features.protocols import Verification
from marn_jax.pipeline import workdir as workdirs
from marn_jax.pipeline.data import Pictures, other_data
from marn_jax.settings import EmbedderSettings, Experiment
from marn_jax.training.embedding import EmbedderTraining
from marn_jax.training.stills import Stills


class BackboneRun:
    def __init__(self, experiment: Experiment, workdir: Path):
        self._experiment, self._folder = experiment, workdir / "embedder"
        settings, own = experiment.backbone, experiment.data
        self._data = other_data(settings.data, own) if settings.data else own
        if self._data.name in ("features", "quickstart"):
            raise InputError("training an embedder needs pictures; set backbone.data to NAME=PATH")

    @cached_property
    def pictures(self) -> Pictures:
        preprocessing = self._untrained.preprocessing
        return Pictures(self._data, (preprocessing.height, preprocessing.width))

    def train(self) -> EmbedderSettings:
        """Trains unless that is done, and returns the settings that load the result."""
        experiment = self._experiment
        identity = {
            "seed": experiment.seed,
            "backbone": {
                k: v for k, v in asdict(experiment.backbone).items() if k not in ("data", "monitor")
            },
            "started from": experiment.embedder.name if experiment.backbone.fine_tune else "",
            "the backbone's data": self.pictures.dataset.key,
            "closed set": self._data.closed_set,
        }
        with shared_folder(self._folder):
            workdirs.require_same(self._folder, identity)
            if not (self._folder / "embedder.json").exists():
                training = self._training()
                workdirs.record(self._folder, experiment, identity)
                trained = training.run(self._folder)
                if is_leader():
                    trained.save(self._folder)
        return replace(experiment.embedder, name=str(self._folder), preset=None)

    @cached_property
    def _untrained(self) -> Backbone:
        settings, embedder = self._experiment.backbone, self._experiment.embedder
        if settings.fine_tune:
            return load_backbone(embedder.name, embedder.preset)
        return Backbone.new(settings.name, settings.width, settings.dimension)

    def _training(self) -> EmbedderTraining:
        experiment, monitor = self._experiment, None
        if experiment.backbone.monitor:
            size = (self._untrained.preprocessing.height, self._untrained.preprocessing.width)
            watched = Pictures(other_data(experiment.backbone.monitor, experiment.data), size)
            protocol = watched.protocols.get("pairs")
            if not isinstance(protocol, Verification):
                raise InputError("backbone.monitor must be a dataset of pairs, such as lfw=PATH")
            monitor = (self._stills(watched), protocol)
        precision = resolve_precision(experiment.embedder.precision)
        stills = self._stills(self.pictures)
        return EmbedderTraining(
            self._untrained, stills, experiment.backbone, precision, experiment.seed, monitor
        )

    def _stills(self, pictures: Pictures) -> Stills:
        pictures.prepare()
        dataset = pictures.dataset
        media = with_splits(dataset.media(), self._experiment.seed, dataset.settings.closed_set)
        return Stills(media, dataset.read_crop)
