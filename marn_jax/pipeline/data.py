"""The stages that make features, prepare and embed. Their results are cached by fingerprint."""

import sys
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np
from tqdm import tqdm

from marn_jax.datasets.description import describe
from marn_jax.devices import is_leader, wait_for_hosts
from marn_jax.errors import InputError
from marn_jax.features.npz import read_npz
from marn_jax.features.protocols import Protocol
from marn_jax.features.store import FeatureStore, StoreWriter, open_store, store_exists
from marn_jax.files import cache_folder, fingerprint
from marn_jax.settings import READER, DataSettings, EmbedderSettings

if TYPE_CHECKING:
    from marn_jax.datasets.base import FaceDataset
    from marn_jax.embedders.embedder import Embedder

Shard = tuple[int, int]  # The i-th of n shares.
_QUICKSTART = Path(__file__).parents[1] / "datasets" / "quickstart.npz"


def other_data(entry: str, own: DataSettings) -> DataSettings:
    """A further dataset, named as "name=path", or as "name" where it shares the path."""
    name, _, path = entry.partition("=")
    shared = {field: getattr(own, field) for field in ("detector", "align", "frame_step", "reader")}
    return DataSettings(name, path or own.path, **shared)


class Pictures:
    """A dataset of pictures, cut to one crop size."""

    def __init__(self, data: DataSettings, crop_size: tuple[int, int]):
        from marn_jax.datasets.registry import builder_for

        self.dataset: FaceDataset = builder_for(data.name)(data, crop_size)
        # Read now, so that they are checked before the slow work.
        self.protocols: dict[str, Protocol] = self.dataset.protocols()
        self._prepared = False

    def prepare(self, shard: Shard | None = None) -> bool:
        """One share of the work, or with the other hosts all of it. True once it is whole."""
        if not self._prepared:
            self._prepared = self.dataset.prepare(shard or _host_share())
            if shard is None:
                wait_for_hosts()
                self._prepared = self._prepared or self.dataset.prepare()
            if self._prepared and is_leader():
                print(describe(self.dataset), file=sys.stderr)
        return self._prepared


class Source:
    """A dataset and an embedder. Each step is taken when it is first needed."""

    def __init__(self, data: DataSettings, embedder: EmbedderSettings):
        self._data, self._embedder_settings = data, embedder
        self.has_pictures = data.name not in ("features", "quickstart")
        if data.degrade and not self.has_pictures:
            raise InputError(
                "embeddings have no poor twin; drop data.degrade and evaluate.qualities, "
                "or choose a dataset of videos"
            )

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self._data, self._embedder.crop_size)

    def embed(self, shard: Shard | None = None) -> bool:
        """One share of the work, or with the other hosts all of it. True once it is whole."""
        # Hosts must agree on whether there is work, so none may finish it before all have looked.
        done = not self.has_pictures or store_exists(self._folder)
        wait_for_hosts()
        if done:
            return True
        self.pictures.prepare()
        dataset, weights = self.pictures.dataset, self.pictures.dataset.frame_weights()
        provenance = {"dataset": dataset.summary(), "embedder": self._embedder.identity}
        writer = StoreWriter(self._folder, dataset.media(), provenance)
        blocks = writer.missing(shard or _host_share())
        with tqdm(
            desc="embed", total=sum(map(len, blocks)), disable=None if is_leader() else True
        ) as bar:
            for frames in blocks:
                crops = islice(dataset.read_crops(frames.start), len(frames))
                features = np.concatenate(list(self._embedder.embed_stream(crops)))
                writer.write(
                    frames, features if weights is None else features * weights[frames, None]
                )
                bar.update(len(frames))
        wait_for_hosts()
        return writer.seal()

    @cached_property
    def store(self) -> FeatureStore:
        if self._data.name == "quickstart":
            if self._data.path:
                raise InputError("the quickstart takes no data.path; use --config=features")
            store = read_npz(_QUICKSTART)
            dataset = store.provenance["dataset"] | {
                "name": "lfw_clips",
                "simulated": True,
                "partial": True,
            }
            return replace(
                store, provenance={"dataset": dataset, "embedder": {"name": "sface, rotated"}}
            )
        if self._data.name == "features":
            if not self._data.path:
                raise InputError("no embeddings given; add --config.data.path=FILE.npz")
            return read_npz(Path(self._data.path).expanduser())
        self.embed()
        # Protocols come from the dataset's own files each time, so an edited list is never stale.
        store = replace(open_store(self._folder), protocols=self.pictures.protocols)
        # Nor are the files that are no media a part of the store's key.
        store.provenance["dataset"]["passed_over"] = self.pictures.dataset.passed_over
        return store

    @property
    def can_show_crops(self) -> bool:
        """An earlier reader's are gone once they leave the cache."""
        return self.has_pictures and (
            self._data.reader == READER or self.pictures.dataset.is_prepared()
        )

    def notes(self) -> list[str]:
        return self.pictures.dataset.notes() if self.has_pictures else []

    @cached_property
    def _embedder(self) -> "Embedder":
        from marn_jax.embedders.embedder import load_embedder

        settings = self._embedder_settings
        return load_embedder(settings.name, settings.preset, settings.precision, settings.flip)

    @property
    def _folder(self) -> Path:
        return (
            cache_folder()
            / "features"
            / f"{self.pictures.dataset.key}-{fingerprint(self._embedder.identity)}"
        )


def _host_share() -> Shard:
    return jax.process_index(), jax.process_count()
