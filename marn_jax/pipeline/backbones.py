"""An experiment's embedder: loaded, or first trained into its workdir."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marn_jax.devices import is_leader, shared_folder
from marn_jax.embedders.backbone import Backbone
from marn_jax.embedders.embedder import Embedder, load_backbone, load_embedder, weights_sha256
from marn_jax.embedders.preprocessing import preset_named
from marn_jax.errors import DamagedError, InputError
from marn_jax.features.protocols import Verification
from marn_jax.features.store import FeatureStore
from marn_jax.kernels.convolution import resolve_precision
from marn_jax.pipeline import workdir as workdirs
from marn_jax.pipeline.audit import Audit
from marn_jax.pipeline.data import AnyEmbedder, Dataset, Memo
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.methods import loss_identity
from marn_jax.seen import Seen

if TYPE_CHECKING:
    from marn_jax.training.embedding import EmbedderTraining


def open_embedder(job: Job, memo: Memo) -> AnyEmbedder:
    """One that is ready for use, or the network that is to be trained."""
    backbone, settings = job.experiment.backbone, job.experiment.embedder
    if not any(data.has_pictures for data in job.sections.every):
        return None
    if not job.experiment.trains_embedder:
        return memo(
            load_embedder, settings.name, settings.preset, settings.precision, settings.flip
        )
    if _is_trained(job):
        return _load_trained(job, memo)
    if backbone.fine_tune:
        return load_backbone(settings.name, settings.preset)
    return Backbone.new(backbone.name, backbone.width, backbone.dimension)


def train_embedder(job: Job, audit: Audit, embedder: AnyEmbedder, memo: Memo) -> Embedder | None:
    if not audit.backbone:
        assert not isinstance(embedder, Backbone)
        return embedder
    folder, identity = job.workdir / "embedder", backbone_identity(job, audit)
    with shared_folder(folder):
        require_same_backbone(job, audit)
        if isinstance(embedder, Backbone) and not _is_trained(job):
            training = _training(job, audit, embedder)
            workdirs.record(folder, job.experiment, identity)
            trained = training.run(folder)
            if is_leader():
                replace(trained, seen=audit.backbone.seen | (embedder.seen or Seen())).save(folder)
    return _load_trained(job, memo)


def backbone_identity(job: Job, audit: Audit) -> dict[str, Any]:
    assert audit.backbone and job.sections.backbone
    experiment, settings = job.experiment, asdict(job.experiment.backbone)
    del settings["data"], settings["monitor"], settings["checkpoint_every"]
    settings["loss_options"] = json.dumps(settings["loss_options"], sort_keys=True)
    name, preset, start = experiment.embedder.name, experiment.embedder.preset, {}
    if experiment.backbone.fine_tune:
        preprocessing = asdict(preset_named(preset, Path(name))) if preset else {}
        start = {"weights' hash": weights_sha256(name), **preprocessing}
    return {
        "seed": experiment.seed,
        "backbone": settings,
        "the start": start,
        "closed set": job.sections.backbone.closed_set,
        "the fingerprint of the backbone's data": audit.backbone.key,
    } | loss_identity(experiment.backbone.loss)


def require_same_backbone(job: Job, audit: Audit) -> None:
    if audit.backbone:
        # Release 0.1.0 recorded the cache's key, and the name of the start.
        start = job.experiment.embedder.name if job.experiment.backbone.fine_tune else ""
        former = {
            "the backbone's data": audit.backbone.dataset.about["fingerprint"],
            "started from": start,
        }
        workdirs.require_same(job.workdir / "embedder", backbone_identity(job, audit) | former)


def _is_trained(job: Job) -> bool:
    try:
        Backbone.load(job.workdir / "embedder")
    except FileNotFoundError, DamagedError:
        return False
    return True


def _load_trained(job: Job, memo: Memo) -> Embedder:
    settings = job.experiment.embedder
    return memo(load_embedder, job.workdir / "embedder", None, settings.precision, settings.flip)


def _training(job: Job, audit: Audit, untrained: Backbone) -> EmbedderTraining:
    from marn_jax.training.embedding import EmbedderTraining
    from marn_jax.training.stills import Stills

    def stills(dataset: Dataset, splits: Any) -> Stills:
        assert not isinstance(dataset.source, FeatureStore)
        return Stills(replace(dataset.media, splits=splits), dataset.source.read_crop)

    assert audit.backbone
    experiment, monitor = job.experiment, None
    if job.sections.monitor:
        watched = audit.datasets[job.sections.monitor]
        if not isinstance(protocol := watched.protocols.get("pairs"), Verification):
            raise InputError("backbone.monitor must be a dataset of pairs, such as lfw=PATH")
        monitor = (stills(watched, watched.media.splits), protocol)
    own = stills(audit.backbone.dataset, audit.backbone.splits)
    precision = resolve_precision(experiment.embedder.precision)
    return EmbedderTraining(
        untrained, own, experiment.backbone, precision, experiment.seed, monitor
    )
