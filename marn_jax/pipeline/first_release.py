"""Workdirs of release 0.1.0, in today's terms. They are known by `data.reader` 1."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from marn_jax.inference.saved import is_saved, load_aggregator, upgraded_options, weights_key
from marn_jax.pipeline.methods import fields_for
from marn_jax.pipeline.workdir import read_record
from marn_jax.settings import Experiment

_NEWER_TRAIN_FIELDS = {
    "warmup": None,
    "weight_decay": 0,
    "clip_norm": 0,
    "group_rates": "{}",
    "loss_options": "{}",
}


def as_begun(experiment: Experiment, workdir: Path) -> Experiment:
    """A run carries on with the crops, the splits and the model that it began with."""
    record = read_record(workdir) or read_record(workdir / "embedder")
    if not record:
        return experiment
    reader = record["config"]["data"].get("reader", 1)
    experiment = replace(experiment, data=replace(experiment.data, reader=reader))
    if reader > 1 or not record["identity"]:
        return experiment
    # It passed over fields that the model lacks, and weights that are none of the run's methods'.
    model = fields_for(experiment.model.get("name", ""), experiment.model)
    records = map(read_record, [workdir, *workdir.glob("baselines/*")])
    identities = [each["identity"] for each in records if each]
    loads = any(
        each.get("pretrained", each.get("the pretrained weights' hash")) for each in identities
    )
    pretrained = experiment.pretrained if loads else ""
    return as_it_ran(replace(experiment, model=model, pretrained=pretrained))


def as_it_ran(experiment: Experiment) -> Experiment:
    """`seed` dealt its splits, and its stores have the detector's scores multiplied in."""
    if experiment.data.reader > 1:
        return experiment
    model = {k: v for k, v in upgraded_model(experiment.model).items() if k != "weigh_by"}
    given = experiment.data.split_seed
    data = replace(experiment.data, split_seed=experiment.seed if given is None else given)
    return replace(experiment, data=data, model=model)


def upgraded_model(model: dict[str, Any]) -> dict[str, Any]:
    return upgraded_options(model.get("name", ""), model)


def upgraded_identity(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    identity = record["identity"]
    if "train" in identity:
        identity = identity | {"train": _NEWER_TRAIN_FIELDS | identity["train"]}
    if "backbone" in identity:
        identity = identity | {"backbone": {"loss_options": "{}"} | identity["backbone"]}
    if "model" in identity:
        identity = identity | {"model": upgraded_model(identity["model"])}
    if record["format"] > 1:
        return identity
    identity = identity | {"data": identity.get("data", {}) | {"split_seed": identity["seed"]}}
    if not identity.get("pretrained"):
        return identity | {"the pretrained weights' hash": ""}
    if is_saved(folder):
        return identity | {"the pretrained weights' hash": weights_key(load_aggregator(folder))}
    return identity
