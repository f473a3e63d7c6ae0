"""The stages that make features: list, prepare and embed. Their artifacts lie in the cache."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import jax
import numpy as np
from tqdm import tqdm

from marn_jax.datasets.description import describe
from marn_jax.devices import is_leader, wait_for_hosts
from marn_jax.embedders.embedder import Embedder, embedder_key
from marn_jax.errors import DamagedError, InputError
from marn_jax.features import store as stores
from marn_jax.features.media import Media
from marn_jax.features.npz import read_npz
from marn_jax.features.protocols import Protocol
from marn_jax.features.store import FeatureStore
from marn_jax.files import cache_folder, exclusive, fingerprint
from marn_jax.pipeline.job import Job
from marn_jax.pipeline.people import require_one_spelling
from marn_jax.settings import DataSettings

if TYPE_CHECKING:
    from marn_jax.datasets.base import FaceDataset
    from marn_jax.embedders.backbone import Backbone

Shard = tuple[int, int]  # The i-th of n shares.
# A `Backbone` is still to be trained, and embeddings from a file need none.
AnyEmbedder: TypeAlias = "Embedder | Backbone | None"
Value = TypeVar("Value")
_QUICKSTART = Path(__file__).parents[1] / "datasets" / "quickstart.npz"


class Memo:
    """Calls a function once for each set of arguments."""

    def __init__(self) -> None:
        self._values: dict[Any, Any] = {}

    def __call__(self, function: Callable[..., Value], *arguments: Any) -> Value:
        if (function, arguments) not in self._values:
            self._values[function, arguments] = function(*arguments)
        return self._values[function, arguments]


@dataclass(frozen=True, eq=False)
class Listing:
    """A dataset of pictures, with its official protocols."""

    pictures: "FaceDataset"
    protocols: dict[str, Protocol]


@dataclass(frozen=True, eq=False)
class Dataset:
    """What a dataset holds. Its labels and protocols are read from its own files every time."""

    media: Media
    about: dict[str, Any]
    source: "FaceDataset | FeatureStore"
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
            listings[data] = memo(_read_embeddings, data.name, data.path)
    return listings


def prepare(
    job: Job,
    listings: dict[DataSettings, Listing | FeatureStore],
    embedder: AnyEmbedder,
    memo: Memo,
    shard: Shard | None = None,
) -> dict[DataSettings, Dataset]:
    """Cuts the crops, unless `embedder` has no more need of them. A shard may not finish."""
    datasets, precision = {}, job.experiment.embedder.precision
    for data, listing in listings.items():
        if isinstance(listing, FeatureStore):
            datasets[data] = Dataset(listing.media, listing.provenance["dataset"], listing)
            continue
        pictures, is_ready = listing.pictures, isinstance(embedder, Embedder)
        store = memo(_find_store, pictures, embedder, precision) if is_ready else None
        if store:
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
    return datasets


def embed(
    job: Job,
    datasets: dict[DataSettings, Dataset],
    embedder: Embedder | None,
    memo: Memo,
    shard: Shard | None = None,
) -> dict[DataSettings, FeatureStore]:
    """A shard may leave some stores unfinished."""
    found, precision = {}, job.experiment.embedder.precision
    for data in job.sections.embedded:
        dataset = datasets[data]
        if isinstance(dataset.source, FeatureStore):
            found[data] = dataset.source
            continue
        assert embedder is not None
        store = memo(_find_store, dataset.source, embedder, precision)
        if not (store := store or memo(_fill_store, dataset.source, embedder, shard)):
            print("this shard is done; the last one to finish completes the store")
            continue
        made_by = embedder.identity | {"precision": store.provenance["embedder"]["precision"]}
        provenance = {"dataset": dataset.about, "embedder": made_by}
        found[data] = FeatureStore(store.features, dataset.media, provenance)
    return found


def list_pictures(data: DataSettings, crop_size: tuple[int, int]) -> Listing:
    from marn_jax.datasets.registry import builder_for

    pictures = builder_for(data.name)(data, crop_size)
    if pictures.is_typed_by_hand:
        require_one_spelling(np.array([m.subject for m in pictures.listing]), str(pictures.root))
    return Listing(pictures, pictures.protocols())


def cut_crops(pictures: "FaceDataset", shard: Shard | None = None) -> bool:
    """One share of the work, or with the other hosts all of it. True once it is whole."""
    is_whole = pictures.prepare(shard or _host_share())
    if shard is None:
        wait_for_hosts()
        is_whole = is_whole or pictures.prepare()
    if is_whole and is_leader():
        print(describe(pictures), file=sys.stderr)
    return is_whole


def _read_embeddings(name: str, path: str) -> FeatureStore:
    if name == "features":
        if not path:
            raise InputError("no embeddings given; add --config.data.path=FILE.npz")
        store = read_npz(Path(path).expanduser())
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


def _find_store(pictures: "FaceDataset", embedder: Embedder, precision: str) -> FeatureStore | None:
    """A whole store of these crops and weights. Any precision serves for "auto", its own first."""
    own, found = _store_folder(pictures, embedder), {}
    for folder in sorted(own.parent.glob(f"{pictures.key}-*")):
        if not stores.store_exists(folder):
            continue
        with exclusive(folder), suppress(FileNotFoundError):
            try:
                made_by = stores.store_provenance(folder)["embedder"]
                if embedder_key(made_by) == embedder_key(embedder.identity):
                    found[made_by["precision"]] = stores.open_store(folder)
            except DamagedError:
                print(f"{folder} is damaged, and is made again", file=sys.stderr)
                stores.discard_store(folder)
    # Hosts must agree on whether there is work, so none may finish it before all have looked.
    wait_for_hosts()
    others = found.values() if precision == "auto" else ()
    return found.get(embedder.identity["precision"]) or next(iter(others), None)


def _fill_store(
    pictures: "FaceDataset", embedder: Embedder, shard: Shard | None
) -> FeatureStore | None:
    folder, weights = _store_folder(pictures, embedder), pictures.frame_weights()
    provenance = {"dataset": pictures.summary(), "embedder": embedder.identity}
    writer = stores.StoreWriter(folder, pictures.media(), provenance)
    blocks = writer.missing(shard or _host_share())
    with tqdm(
        desc="embed", total=sum(map(len, blocks)), disable=None if is_leader() else True
    ) as bar:
        for frames in blocks:
            crops = islice(pictures.read_crops(frames.start), len(frames))
            features = np.concatenate(list(map(embedder.embed, embedder.in_blocks(crops))))
            writer.write(frames, features if weights is None else features * weights[frames, None])
            bar.update(len(frames))
    wait_for_hosts()
    if writer.seal():
        return stores.open_store(folder)
    if shard is None:
        raise DamagedError(f"a part of {folder} was lost while it was written; run again")
    return None


def _store_folder(pictures: "FaceDataset", embedder: Embedder) -> Path:
    key = fingerprint([embedder_key(embedder.identity), embedder.identity["precision"]])
    return cache_folder() / "features" / f"{pictures.key}-{key}"


def _host_share() -> Shard:
    return jax.process_index(), jax.process_count()
