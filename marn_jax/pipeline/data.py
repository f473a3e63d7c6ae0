"""The stages that make features: list, prepare and embed. Their artifacts lie in the cache."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from marn_jax.datasets.description import describe
from marn_jax.devices import host_share, is_leader, wait_for_hosts
from marn_jax.embedders.embedder import Embedder
from marn_jax.embedders.inner import INNER_EXTRAS
from marn_jax.errors import InputError
from marn_jax.faces.cues import CROP_CUES
from marn_jax.features.extras import require_extras
from marn_jax.features.media import Media
from marn_jax.features.npz import read_npz
from marn_jax.features.protocols import Protocol
from marn_jax.features.store import FeatureStore
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.people import require_one_spelling
from marn_jax.pipeline.stores import Shard, fill_stores, find_store, is_computed
from marn_jax.settings import DataSettings

if TYPE_CHECKING:
    from marn_jax.datasets.base import FaceDataset
    from marn_jax.embedders.backbone import Backbone

# A `Backbone` is still to be trained, and embeddings from a file need none.
type AnyEmbedder = Embedder | Backbone | None
_QUICKSTART = Path(__file__).parents[1] / "datasets" / "quickstart.npz"


class Memo:
    """Calls a function once for each set of arguments."""

    def __init__(self) -> None:
        self._values: dict[Any, Any] = {}

    def __call__[Value](self, function: Callable[..., Value], *arguments: Any) -> Value:
        if (function, arguments) not in self._values:
            self._values[function, arguments] = function(*arguments)
        return self._values[function, arguments]

    def keep(self, value: Any, function: Callable[..., Any], *arguments: Any) -> None:
        self._values[function, arguments] = value


@dataclass(frozen=True, eq=False)
class Listing:
    """A dataset of pictures, with its official protocols."""

    pictures: FaceDataset
    protocols: dict[str, Protocol]


@dataclass(frozen=True, eq=False)
class Dataset:
    """What a dataset holds. Its labels and protocols are read from its own files every time."""

    media: Media
    about: dict[str, Any]
    source: FaceDataset | FeatureStore
    protocols: dict[str, Protocol] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)  # What turns its files into frames.
    notes: list[str] = field(default_factory=list)


def list_datasets(
    job: Job, embedder: AnyEmbedder, memo: Memo
) -> dict[DataSettings, Listing | FeatureStore]:
    """Finds and checks every dataset before the slow work on any."""
    listings: dict[DataSettings, Listing | FeatureStore] = {}
    for data in job.sections.every:
        if embedder and data.has_pictures:
            files = replace(data, split_seed=None, closed_set=False)
            listings[data] = memo(list_pictures, files, embedder.crop_size)
        else:
            listings[data] = memo(_read_embeddings, data.name, data.path, data.pattern)
    return listings


def prepare(
    job: Job,
    listings: dict[DataSettings, Listing | FeatureStore],
    embedder: AnyEmbedder,
    memo: Memo,
    shard: Shard | None = None,
) -> dict[DataSettings, Dataset]:
    """Cuts the crops, unless `embedder` has no more need of them. A shard may not finish."""
    datasets = {}
    for data, listing in listings.items():
        if isinstance(listing, FeatureStore):
            datasets[data] = Dataset(
                listing.media, listing.provenance["dataset"], listing, listing.protocols
            )
            continue
        pictures, is_ready = listing.pictures, isinstance(embedder, Embedder)
        found = _cached(job, pictures, embedder, memo) if isinstance(embedder, Embedder) else {}
        store = found.get("features")
        if store and (found.keys() >= set(job.extras) or pictures.is_prepared()):
            media, about = pictures.media(store.media.lengths), store.provenance["dataset"]
        elif is_ready and data not in job.sections.embedded and not pictures.is_prepared():
            media = pictures.media(np.zeros(len(pictures.listing), int))
            about = {"name": pictures.name, "fingerprint": pictures.key}
        elif memo(cut_crops, pictures, shard):
            media, about = pictures.media(), pictures.summary()
        else:
            print("this shard is done; the last one to finish packs the dataset")
            continue
        about = about | {"passed_over": pictures.passed_over}
        datasets[data] = Dataset(
            media, about, pictures, listing.protocols, pictures.recipe(), pictures.notes()
        )
    for data in datasets.keys() & job.sections.embedded:
        _require_extras(job, datasets[data])
    return datasets


def embed(
    job: Job,
    datasets: dict[DataSettings, Dataset],
    embedder: Embedder | None,
    memo: Memo,
    shard: Shard | None = None,
) -> dict[DataSettings, FeatureStore]:
    """A shard may leave some stores unfinished."""
    stores = {}
    for data in job.sections.embedded:
        dataset, pictures = datasets[data], datasets[data].source
        if isinstance(pictures, FeatureStore):
            stores[data] = pictures
            continue
        assert embedder is not None
        found = _cached(job, pictures, embedder, memo)
        if lacking := [name for name in _computed(job) if name not in found]:
            found |= fill_stores(pictures, embedder, lacking, shard)
            for name, store in found.items():
                memo.keep(
                    store, find_store, pictures, embedder, job.experiment.embedder.precision, name
                )
        if len(found) < len(_computed(job)):
            print("this shard is done; the last one to finish completes the store")
            continue
        store = found.pop("features")
        made_by = embedder.identity | {"precision": store.provenance["embedder"]["precision"]}
        extras = {name: pictures.cues[name] for name in job.extras if name not in found}
        for name, each in found.items():
            extras[name] = each.features[:, 0] if each.dimension == 1 else each.features
        provenance = {"dataset": dataset.about, "embedder": made_by}
        stores[data] = FeatureStore(
            store.features, dataset.media, provenance, dataset.protocols, extras
        )
    return stores


def _computed(job: Job) -> list[str]:
    return ["features", *filter(is_computed, job.extras)]


def _cached(
    job: Job, pictures: FaceDataset, embedder: Embedder, memo: Memo
) -> dict[str, FeatureStore]:
    precision = job.experiment.embedder.precision
    found = {n: memo(find_store, pictures, embedder, precision, n) for n in _computed(job)}
    return {name: store for name, store in found.items() if store}


def _require_extras(job: Job, dataset: Dataset) -> None:
    if not job.extras:
        return
    if isinstance(dataset.source, FeatureStore):
        offered = [*dataset.source.extras]
        advice = "add it as the key frame_{name}, or choose another method"
    else:
        offered = [*dataset.source.cues, *CROP_CUES, *INNER_EXTRAS]
        advice = "choose one of those, or compute it from the crops with register_cue"
    needs = {method.name: method.module.extras for method in job.methods} | {"--extras": job.extras}
    for name, needed in needs.items():
        require_extras(name, needed, offered, dataset.about["name"], advice)


def list_pictures(data: DataSettings, crop_size: tuple[int, int]) -> Listing:
    from marn_jax.datasets.registry import builder_for

    pictures = builder_for(data.name)(data, crop_size)
    if pictures.is_typed_by_hand:
        require_one_spelling(np.array([m.subject for m in pictures.listing]), str(pictures.root))
    return Listing(pictures, pictures.protocols())


def cut_crops(pictures: FaceDataset, shard: Shard | None = None) -> bool:
    """One share of the work, or with the other hosts all of it. True once it is whole."""
    is_whole = pictures.prepare(shard or host_share())
    if shard is None:
        wait_for_hosts()
        is_whole = is_whole or pictures.prepare()
    if is_whole and is_leader():
        print(describe(pictures), file=sys.stderr)
    return is_whole


def _read_embeddings(name: str, path: str, pattern: str) -> FeatureStore:
    if name == "features":
        if not path:
            raise InputError("no embeddings given; add --config.data.path=FILE.npz")
        given = Path(path).expanduser()
        if given.is_dir() or (given.is_file() and given.suffix.lower() in (".csv", ".tsv", ".txt")):
            from marn_jax.datasets.embedding_files import read_embedding_files

            store = read_embedding_files(given, pattern)
        else:
            store = read_npz(given)
        if not store.protocols:  # An official set's names are as they are.
            require_one_spelling(store.media.subjects, path)
        return store
    if path:
        raise InputError("the quickstart takes no data.path; use --config=features")
    store = read_npz(_QUICKSTART)
    dataset = store.provenance["dataset"] | {
        "name": "lfw_clips",
        "simulated": True,
        "partial": True,
    }
    return replace(store, provenance={"dataset": dataset, "embedder": {"name": "sface, rotated"}})
