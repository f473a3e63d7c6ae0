"""An experiment's stages, in order. Each resumes, or does nothing if its artifact is whole."""

from typing import Literal, NamedTuple

from marn_jax.features.store import FeatureStore
from marn_jax.pipeline.assessment import plan_trials
from marn_jax.pipeline.audit import Audit, audit_data
from marn_jax.pipeline.backbones import open_embedder, train_embedder
from marn_jax.pipeline.data import Memo, embed, list_datasets, prepare
from marn_jax.pipeline.evaluation import draw_examples, evaluate, report
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.stores import Shard
from marn_jax.pipeline.training import require_same_data, train
from marn_jax.settings import DataSettings

Stage = Literal["audit", "embed", "train", "evaluate", "report"]


class Inputs(NamedTuple):
    audit: Audit
    stores: dict[DataSettings, FeatureStore]


def run_stages(
    job: Job, last: Stage, shard: Shard | None = None, memo: Memo | None = None
) -> Inputs:
    """Runs as far as `last`. A sweep's cells share a `memo` of what they have read."""
    memo = memo or Memo()
    if last != "embed":
        job.require_same_config()
    embedder = open_embedder(job, memo)
    listings = list_datasets(job, embedder, memo)
    datasets = prepare(job, listings, embedder, memo)
    audit = audit_data(job, datasets, embedder)
    # What cannot be scored, or does not belong in this workdir, says so before the slow work.
    trials = {} if last in ("embed", "train") else plan_trials(job, audit)
    if last != "embed":
        require_same_data(job, audit, embedder)
    if last == "audit":
        return Inputs(audit, {})
    embedder = train_embedder(job, audit, embedder, memo)
    stores = embed(job, datasets, embedder, memo, shard)
    if last != "embed":
        train(job, audit, stores)
    if last in ("evaluate", "report"):
        evaluate(job, audit, trials, stores)
    if last == "report":
        draw_examples(job, audit, stores)
        report(job)
    return Inputs(audit, stores)


def prepare_only(job: Job, shard: Shard | None = None) -> None:
    """Cuts the crops, even of a dataset whose features are in the cache."""
    memo = Memo()
    prepare(job, list_datasets(job, open_embedder(job, memo), memo), None, memo, shard)
