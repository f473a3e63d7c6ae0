"""The stages that make features, prepare and embed. Their results are cached by fingerprint."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from marn_jax.errors import InputError
from marn_jax.features.npz import read_npz
from marn_jax.features.store import FeatureStore, open_store, store_exists, write_store
from marn_jax.files import cache_folder, exclusive, fingerprint
from marn_jax.settings import DataSettings, EmbedderSettings

if TYPE_CHECKING:
    from marn_jax.datasets.base import FaceDataset
    from marn_jax.embedders.embedder import Embedder

_QUICKSTART = Path(__file__).parents[1] / "datasets" / "quickstart.npz"


class Source:
    """A dataset and an embedder. Each step is taken when it is first needed."""

    def __init__(self, data: DataSettings, embedder: EmbedderSettings):
        self._data, self._embedder_settings = data, embedder
        self.has_pictures = data.name not in ("features", "quickstart")

    @cached_property
    def dataset(self) -> "FaceDataset":
        from marn_jax.datasets.registry import builder_for

        return builder_for(self._data.name)(self._data, self._embedder.crop_size)

    def prepare(self, shard: tuple[int, int] = (0, 1)) -> None:
        if not self.has_pictures:
            _ = self.store  # There is nothing to prepare, but the file can be checked.
        elif self.dataset.prepare(shard):
            print(self.dataset.describe(), file=sys.stderr)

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
        folder = (
            cache_folder()
            / "features"
            / f"{self.dataset.key}-{fingerprint(self._embedder.identity)}"
        )
        if not store_exists(folder):
            self.prepare()
            with exclusive(folder):
                if not store_exists(folder):  # Another process may have made it meanwhile.
                    self._embed(folder)
        return open_store(folder)

    @cached_property
    def _embedder(self) -> "Embedder":
        from marn_jax.embedders.embedder import load_embedder

        settings = self._embedder_settings
        return load_embedder(settings.name, settings.preset, settings.precision)

    def _embed(self, folder: Path) -> None:
        dataset, embedder, media = self.dataset, self._embedder, self.dataset.media()

        def blocks_from(first: int) -> Iterator[np.ndarray]:
            total = int(media.lengths.sum())
            crops = tqdm(dataset.read_crops(first), "embed", total, initial=first, disable=None)
            return embedder.embed_stream(crops)

        provenance = {"dataset": dataset.summary(), "embedder": embedder.identity}
        write_store(folder, blocks_from, embedder.dimension, media, provenance, dataset.protocols())
