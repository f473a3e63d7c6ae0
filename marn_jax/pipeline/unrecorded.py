"""Weights from release 0.1.0, which say neither whom they met nor what code made them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from marn_jax.errors import InputError
from marn_jax.features.media import Media, with_splits
from marn_jax.features.store import FeatureStore
from marn_jax.inference.saved import load_aggregator
from marn_jax.inference.trained import Aggregator
from marn_jax.pipeline.people import seen_in
from marn_jax.pipeline.workdir import read_record
from marn_jax.seen import Seen
from marn_jax.settings import Experiment
from marn_jax.training.validation import validator

_ROUNDING = 0.03  # Another device may turn a near tie among a few validation people.

Origin = dict[str, Any]  # The training data's "name", and its "fingerprint" and "seed" if known.


def is_unrecorded(aggregator: Aggregator) -> bool:
    return bool(aggregator.variables) and aggregator.seen is None


def origin_in(folder: Path) -> dict[str, Origin]:
    """What a workdir of that release knows of the weights that it trained, for their `about`."""
    record = read_record(folder)
    if not record or record["format"] > 1 or record["identity"].get("pretrained"):
        return {}
    identity = record["identity"]
    return {"origin": {"fingerprint": identity["the data's fingerprint"], "seed": identity["seed"]}}


def origin_of(aggregator: Aggregator) -> Origin:
    return {"name": aggregator.about["dataset"]} | aggregator.about.get("origin", {})


def embedder_origin(source: str) -> Origin | None:
    path = Path(source).expanduser()
    record = read_record(path if (path / "embedder.json").is_file() else path / "embedder")
    if not record:
        return None
    data = record["config"]["backbone"]["data"] or record["config"]["data"]["name"]
    return {"name": str(data).partition("=")[0], "seed": record["config"]["seed"]}


def presumed_seen(
    origin: Origin, experiment: Experiment, dataset: dict[str, Any], media: Media
) -> Seen:
    """Whom they met, if `dataset` is the one that they were trained on."""
    seen = Seen()
    if origin["name"].startswith("lfw_"):  # These have the fixed splits of the bundled weights.
        seen = load_aggregator("sface").seen or seen
    if (seed := _seed(origin, experiment, dataset)) is not None:
        seen |= seen_in(with_splits(media, seed, experiment.data.closed_set))
    return seen


def require_right_guess(
    aggregator: Aggregator, experiment: Experiment, store: FeatureStore
) -> None:
    """Where a name alone says that this is their data, their validation score must come back."""
    origin, dataset = origin_of(aggregator), store.provenance["dataset"]
    seed, closed_set = _seed(origin, experiment, dataset), experiment.data.closed_set
    is_known = (
        experiment.data.split_seed is not None
        or origin.get("fingerprint") == dataset["fingerprint"]
    )
    if seed is None or is_known or (store.media.splits != "").any():
        return
    if not gives_its_score(
        aggregator, replace(store, media=with_splits(store.media, seed, closed_set)), closed_set
    ):
        raise InputError(
            f"the pretrained weights are from release 0.1.0 and a dataset called "
            f"{dataset['name']}, and whom they met is not known; run `marn train` on their workdir "
            "once to record it, or set data.split_seed to their seed if the people are the same, "
            "or give splits"
        )


def gives_its_score(aggregator: Aggregator, store: FeatureStore, closed_set: bool) -> bool:
    score = validator(store, closed_set)(aggregator)
    return abs(score - aggregator.about["validation"]) < _ROUNDING


def _seed(origin: Origin, experiment: Experiment, dataset: dict[str, Any]) -> int | None:
    """The one that dealt their splits of `dataset`; None if it is not theirs."""
    if origin.get("fingerprint") == dataset["fingerprint"]:
        return origin["seed"]
    if origin["name"] != dataset["name"]:
        return None
    given = experiment.data.split_seed
    return origin.get("seed", experiment.seed if given is None else given)
