"""The stage that trains or loads each method, and saves it in its folder."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from marn_jax.devices import is_leader, shared_folder, wait_for_hosts
from marn_jax.embedders.embedder import Embedder, embedder_key
from marn_jax.errors import InputError
from marn_jax.features.store import FeatureStore
from marn_jax.inference.saved import is_saved, load_aggregator, save_aggregator, weights_key
from marn_jax.inference.trained import Aggregator
from marn_jax.pipeline import workdir as workdirs
from marn_jax.pipeline.audit import Audit, content_key
from marn_jax.pipeline.backbones import require_same_backbone
from marn_jax.pipeline.data import AnyEmbedder
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.methods import Method
from marn_jax.pipeline.unrecorded import gives_its_score, is_unrecorded, require_right_guess
from marn_jax.reporting.results import Result, discard_report
from marn_jax.reporting.score_files import discard_scores
from marn_jax.settings import DataSettings
from marn_jax.training.aggregation import AggregatorTraining
from marn_jax.training.recipes import for_baseline

Stores = dict[DataSettings, FeatureStore]
_ROWS_AT_ONCE = 65536


def train(job: Job, audit: Audit, stores: Stores) -> None:
    with claim(job, audit, stores) as waiting:
        for method, training in waiting.items():
            if training:
                aggregator = training.run(method.folder)
                aggregator = (
                    _with_record(aggregator, audit, method.train.steps)
                    if training.learns
                    else aggregator
                )
            else:
                assert method.pretrained
                aggregator = method.pretrained.aggregator
            if is_leader():
                save_aggregator(aggregator, method.folder)


@contextmanager
def claim(
    job: Job, audit: Audit, stores: Stores
) -> Iterator[dict[Method, AggregatorTraining | None]]:
    """Holds the workdir. Gives each unsaved method's training, or None if it is loaded."""
    experiment, store = job.experiment, _training_store(job, audit, stores)
    embedder = store.provenance["embedder"]
    for other in stores.values():
        if other.dimension != store.dimension:
            names = [each.provenance["dataset"]["name"] for each in (store, other)]
            raise InputError(
                f"{names[0]} has embeddings of {store.dimension} values, and {names[1]} of "
                f"{other.dimension}; all of a run's datasets need one embedder"
            )

    def is_done(method: Method) -> bool:
        if not is_saved(method.folder):
            return False
        saved = load_aggregator(method.folder)
        if method.pretrained:
            return weights_key(saved) == method.pretrained.key
        if method.learns and _steps_of(saved, method) not in (None, method.train.steps):
            return False
        # An average's data may have changed, and weights may have been copied in.
        trained_on = saved.about.get("fingerprint", audit.training.key)
        return saved.dimension == store.dimension and trained_on == audit.training.key

    # All are checked before any is recorded, so that a mistake does not claim the workdir.
    trainings = {
        m: set_up(job, m, audit, stores) for m in job.methods if m.pretrained or not is_done(m)
    }
    with shared_folder(job.workdir):
        _require_same(job, audit, embedder)
        waiting = [method for method in trainings if not is_done(method)]
        saved = {
            m: load_aggregator(m.folder) for m in job.methods if m.learns and is_saved(m.folder)
        }
        wait_for_hosts()
        for method, aggregator in saved.items():
            if is_unrecorded(aggregator) or "steps" not in aggregator.about:
                _upgrade(method, aggregator, audit, store, experiment.data.closed_set)
            if method in waiting and is_leader():  # It carries on, and its results are past.
                Result.discard(method.folder)
                discard_scores(method.folder)
                (job.workdir / "results.json").unlink(missing_ok=True)
                discard_report(job.workdir / "report")
        wait_for_hosts()
        for method in job.methods:
            alone = replace(
                experiment, model=method.model, baselines=(), train=for_baseline(experiment.train)
            )
            identity = method.identity(experiment) | _data_identity(job, method, audit, embedder)
            workdirs.record(
                method.folder, experiment if method.folder == job.workdir else alone, identity
            )
        yield {method: trainings[method] for method in waiting}


def set_up(job: Job, method: Method, audit: Audit, stores: Stores) -> AggregatorTraining | None:
    """Checks a method against the data, and writes nothing. None if its weights are loaded."""
    if method.pretrained:
        _require_usable(method.pretrained.aggregator, job, audit, stores)
        return None
    experiment, store = job.experiment, _training_store(job, audit, stores)
    return AggregatorTraining(
        method.name, method.module, store, method.train, experiment.seed, experiment.data.closed_set
    )


def require_same_data(job: Job, audit: Audit, embedder: AnyEmbedder) -> None:
    """Refuses a workdir that holds another experiment, before the slow work."""
    require_same_backbone(job, audit)
    identity = embedder.identity if isinstance(embedder, Embedder) else None
    _require_same(job, audit, identity if job.sections.training.has_pictures else None)


def require_trained(job: Job) -> None:
    job.require_same_config()
    for method in job.methods:
        if method.learns and not is_saved(method.folder):
            raise InputError(
                f"{job.workdir} holds no trained {method.name}; run `marn train` first"
            )


def _training_store(job: Job, audit: Audit, stores: Stores) -> FeatureStore:
    store = stores[job.sections.training]
    return replace(store, media=replace(store.media, splits=audit.training.splits))


def _steps_of(saved: Aggregator, method: Method) -> int | None:
    """How long its run was."""
    return saved.about.get("steps", workdirs.recorded_steps(method.folder))


def _with_record(aggregator: Aggregator, audit: Audit, steps: int | None) -> Aggregator:
    about = aggregator.about | {"fingerprint": audit.training.key, "steps": steps}
    return replace(aggregator, about=about, seen=audit.training.seen)


def _upgrade(
    method: Method, aggregator: Aggregator, audit: Audit, store: FeatureStore, closed_set: bool
) -> None:
    """Gives weights of release 0.1.0 their record, now that their own data is at hand."""
    if (
        is_unrecorded(aggregator)
        and method.code
        and not gives_its_score(aggregator, store, closed_set)
    ):
        raise workdirs.WorkdirConflict(
            f"the code of {method.name} has changed, as the weights in {method.folder} no longer "
            "give their validation score; restore it, or choose another --workdir"
        )
    if is_leader():
        save_aggregator(
            _with_record(aggregator, audit, _steps_of(aggregator, method)), method.folder
        )


def _require_usable(loaded: Aggregator, job: Job, audit: Audit, stores: Stores) -> None:
    for data in (job.sections.own, *job.sections.also):
        loaded.require_suitable(stores[data])
        if is_unrecorded(loaded):
            require_right_guess(loaded, job.experiment, stores[data])
    media = audit.tests[job.sections.own].media
    if job.experiment.data.closed_set:
        people = media.subjects[(media.splits == "train") & (media.lengths > 0)].tolist()
        if strangers := sorted(set(people) - set(loaded.about["classes"])):
            raise InputError(
                f"the pretrained classifier does not know {len(strangers):,} of these people, such "
                f"as {strangers[0]!r}; drop pretrained to train one on them"
            )


def _require_same(job: Job, audit: Audit, embedder: dict[str, Any] | None) -> None:
    job.require_same_config()
    for method in reversed(job.methods):
        identity = _data_identity(job, method, audit, embedder)
        record = workdirs.read_record(method.folder)
        if job.experiment.embedder.precision == "auto":
            identity.get("embedder", {}).pop("precision", None)
        if record and record["config"]["data"]["path"] == job.experiment.data.path:
            identity.pop("the fingerprint of its data", None)  # It was edited, and is scored again.
        if method.learns:  # As release 0.1.0 recorded it.
            identity["the data's fingerprint"] = audit.training.dataset.about["fingerprint"]
        workdirs.require_same(method.folder, identity)


def _data_identity(
    job: Job, method: Method, audit: Audit, embedder: dict[str, Any] | None
) -> dict[str, Any]:
    own = audit.datasets[job.sections.own]
    identity: dict[str, Any] = (
        {"the fingerprint of its training data": audit.training.key}
        if method.learns
        else {
            "the fingerprint of its data": content_key(
                own, own.media, np.ones(len(own.media), bool)
            )
        }
    )
    source = audit.training.dataset.source
    if method.learns and isinstance(source, FeatureStore):  # Pictures' extras follow from them.
        used = np.isin(audit.training.splits, ("train", "validation")).repeat(
            audit.training.dataset.media.lengths
        )
        for name in method.module.extras:
            identity[f"the fingerprint of frame_{name}"] = _rows_key(source.extras[name], used)
    if embedder:
        identity["embedder"] = embedder_key(embedder) | {"precision": embedder.get("precision")}
    return identity


def _rows_key(values: np.ndarray, used: np.ndarray) -> str:
    digest = hashlib.sha256()
    for start in range(0, len(values), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        digest.update(values[rows][used[rows]].tobytes())
    return digest.hexdigest()[:16]
