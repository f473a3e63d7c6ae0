"""An experiment's stages, in order. Each resumes, or does nothing if its artifact is whole."""

from typing import Literal, NamedTuple

from marn_jax.features.store import FeatureStore
from marn_jax.pipeline.assessment import plan_trials
from marn_jax.pipeline.audit import Audit, audit_data
from marn_jax.pipeline.backbones import open_embedder, train_embedder
from marn_jax.pipeline.data import Memo, Shard, embed, list_datasets, prepare
from marn_jax.pipeline.evaluation import draw_examples, evaluate, report
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.training import require_same_data, require_trained, train
from marn_jax.settings import DataSettings

Command = Literal["prepare", "embed", "train", "evaluate", "run", "check", "cell"]


class Embedded(NamedTuple):
    audit: Audit
    stores: dict[DataSettings, FeatureStore]


def run_stages(
    job: Job, command: Command, shard: Shard | None = None, memo: Memo | None = None
) -> Embedded | None:
    """Goes as far as `command` asks. A sweep's cells share a `memo` of what they have read.

    A sweep first has each cell "check" that it can run, and then runs it as a "cell": with no
    report of its own.
    """
    memo = memo or Memo()
    embedder = open_embedder(job, memo)
    listings = list_datasets(job, embedder, memo)
    if command == "prepare":
        prepare(job, listings, None, memo, shard)
        return None
    datasets = prepare(job, listings, embedder, memo)
    audit = audit_data(job, datasets, embedder)
    trials = {} if command in ("embed", "train") else plan_trials(job, audit)
    if command != "embed":
        require_same_data(job, audit, embedder)
    if command == "evaluate":
        require_trained(job)
    if command == "check":
        return None
    embedder = train_embedder(job, audit, embedder, memo)
    stores = embed(job, datasets, embedder, memo, shard)
    if command == "embed":
        return Embedded(audit, stores)
    train(job, audit, stores)
    if command != "train":
        evaluate(job, audit, trials, stores)
    if command in ("evaluate", "run"):
        draw_examples(job, audit, stores)
    if command == "run":
        report(job)
    return None
