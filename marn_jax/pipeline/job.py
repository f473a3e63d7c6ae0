"""One experiment in one workdir, with all that follows from its config alone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from marn_jax.errors import InputError
from marn_jax.files import fingerprint
from marn_jax.pipeline import workdir as workdirs
from marn_jax.pipeline.methods import Loaded, Method, methods_of
from marn_jax.settings import QUALITIES, DataSettings, Experiment, OtherData


@dataclass(frozen=True)
class Sections:
    """An experiment's datasets, by what each is for."""

    own: DataSettings
    training: DataSettings
    twins: dict[str, DataSettings]  # By quality.
    also: list[DataSettings]
    backbone: DataSettings | None
    monitor: DataSettings | None

    @property
    def embedded(self) -> list[DataSettings]:
        return list(dict.fromkeys([self.own, *self.twins.values(), self.training, *self.also]))

    @property
    def every(self) -> list[DataSettings]:
        return list(dict.fromkeys(filter(None, [self.backbone, self.monitor, *self.embedded])))


@dataclass(frozen=True)
class Rivals:
    """What the rows of one table have learned from. They are all tested on the same people."""

    train_on_own_data: bool
    loaded: tuple[Loaded, ...]


@dataclass(frozen=True, eq=False)
class Job:
    experiment: Experiment
    workdir: Path
    methods: list[Method]
    sections: Sections
    rivals: Rivals
    extras: tuple[str, ...]  # Those that its stores must have.

    def require_same_config(self, may_carry_on: bool = True) -> None:
        for method in reversed(self.methods):
            workdirs.require_same(method.folder, method.identity(self.experiment), may_carry_on)

    def scoring_key(self, method: Method) -> str:
        """The settings and code that its results depend on, beyond its weights."""
        evaluate = asdict(self.experiment.evaluate) | {"also": None}
        del evaluate["save_scores"]  # It changes no result.
        sections = [asdict(replace(s, path="")) for s in (self.sections.own, *self.sections.also)]
        return fingerprint([evaluate, sections, method.code])


def job_of(experiment: Experiment, workdir: Path, methods: list[Method] | None = None) -> Job:
    methods, sections = methods or methods_of(experiment, workdir), _sections(experiment)
    learns = sections.training == sections.own and any(method.learns for method in methods)
    loaded = tuple(method.pretrained for method in methods if method.pretrained)
    rivals = Rivals(learns or sections.backbone == sections.own, loaded)
    extras = tuple(sorted({name for method in methods for name in method.module.extras}))
    return Job(experiment, workdir, methods, sections, rivals, extras)


def as_one_table(jobs: Sequence[Job]) -> list[Job]:
    loaded = {each.key: each for job in jobs for each in job.rivals.loaded}
    rivals = Rivals(any(job.rivals.train_on_own_data for job in jobs), tuple(loaded.values()))
    return [replace(job, rivals=rivals) for job in jobs]


def _sections(experiment: Experiment) -> Sections:
    own, backbone = experiment.data, experiment.backbone
    inherited = own
    if own.reader == 1:  # Release 0.1.0 handed none of these on.
        inherited = replace(own, pattern="", columns=(), cropped=False)

    def beside(other: OtherData | None) -> DataSettings:
        return other.beside(inherited) if other else own

    sections = Sections(
        own,
        beside(experiment.train.data),
        {
            name: replace(own, degrade=QUALITIES[name])
            for pair in experiment.evaluate.qualities
            for name in pair.split("_to_")
        },
        list(map(beside, experiment.evaluate.also)),
        beside(backbone.data) if experiment.trains_embedder else None,
        beside(backbone.monitor) if experiment.trains_embedder and backbone.monitor else None,
    )
    if any(each.degrade and not each.has_pictures for each in sections.every):
        raise InputError(
            "embeddings have no poor twin; drop data.degrade and evaluate.qualities, "
            "or choose a dataset of videos"
        )
    if sections.backbone and not sections.backbone.has_pictures:
        raise InputError("training an embedder needs pictures; set backbone.data to NAME=PATH")
    return sections
