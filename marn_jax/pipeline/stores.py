"""What is computed from a dataset's crops and cached: the embeddings, and each extra."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from marn_jax.devices import host_share, is_leader, wait_for_hosts
from marn_jax.embedders.embedder import Embedder, embedder_key
from marn_jax.embedders.inner import INNER_EXTRAS
from marn_jax.errors import DamagedError
from marn_jax.faces.cues import CROP_CUES, crop_cue
from marn_jax.features import store as stores
from marn_jax.features.store import FeatureStore
from marn_jax.files import cache_folder, exclusive, fingerprint
from marn_jax.source_code import code_key

if TYPE_CHECKING:
    from marn_jax.datasets.base import FaceDataset

Shard = tuple[int, int]  # The i-th of n shares.


def is_computed(name: str) -> bool:
    """Whether an extra is computed from the crops. Any other comes with them."""
    return name in CROP_CUES or name in INNER_EXTRAS


def compute(embedder: Embedder, names: Sequence[str], crops: np.ndarray) -> dict[str, np.ndarray]:
    """Any of "features" and the computed extras, from one pass of the network."""
    found = {name: crop_cue(name, crops) for name in names if name in CROP_CUES}
    if len(found) < len(names):
        found |= embedder.describe(crops, inner=not INNER_EXTRAS.keys().isdisjoint(names))
    return {name: found[name] for name in names}


def find_store(
    pictures: FaceDataset, embedder: Embedder, precision: str, name: str
) -> FeatureStore | None:
    """A whole store of these crops and weights. Any precision serves for "auto", its own first."""
    own, wanted, found = _folder(pictures, embedder, name), _maker(embedder, name), {}
    for folder in sorted(own.parent.glob(f"{pictures.key}-*")):
        if not stores.store_exists(folder):
            continue
        with exclusive(folder), suppress(FileNotFoundError):
            try:
                made_by = stores.store_provenance(folder)["embedder"]
                if embedder_key(made_by) == embedder_key(wanted):
                    found[made_by["precision"]] = stores.open_store(folder)
            except DamagedError:
                print(f"{folder} is damaged, and is made again", file=sys.stderr)
                stores.discard_store(folder)
    # Hosts must agree on whether there is work, so none may finish it before all have looked.
    wait_for_hosts()
    others = found.values() if precision == "auto" else ()
    return found.get(wanted["precision"]) or next(iter(others), None)


def fill_stores(
    pictures: FaceDataset, embedder: Embedder, names: Sequence[str], shard: Shard | None
) -> dict[str, FeatureStore]:
    """Those of `names` that are whole afterwards, which after one shard may be none."""
    media, about, writers = pictures.media(), pictures.summary(), {}
    blocks: dict[range, list[str]] = {}
    for name in names:
        provenance = {"dataset": about, "embedder": _maker(embedder, name)}
        dtype = "float32" if name in CROP_CUES else "float16"
        writers[name] = stores.StoreWriter(
            _folder(pictures, embedder, name), media, provenance, dtype
        )
        for frames in writers[name].missing(shard or host_share()):
            blocks.setdefault(frames, []).append(name)
    weights, hidden = pictures.format_1_weights(), None if is_leader() else True
    with tqdm(desc="embed", total=sum(map(len, blocks)), disable=hidden) as bar:
        for frames, wanted in blocks.items():
            crops = islice(pictures.read_crops(frames.start), len(frames))
            parts = [compute(embedder, wanted, block) for block in embedder.in_blocks(crops)]
            for name in wanted:
                values = np.concatenate([part[name] for part in parts]).reshape(len(frames), -1)
                if name == "features" and weights is not None:
                    values *= weights[frames, None]
                writers[name].write(frames, values)
            bar.update(len(frames))
    wait_for_hosts()
    whole = {name: stores.open_store(w.folder) for name, w in writers.items() if w.seal()}
    if shard is None and (lost := [name for name in names if name not in whole]):
        raise DamagedError(
            f"a part of {writers[lost[0]].folder} was lost while it was written; run again"
        )
    return whole


def _maker(embedder: Embedder, name: str) -> dict[str, Any]:
    """A cue's code stands where a network's weights would."""
    if name in CROP_CUES:
        return {"sha256": code_key(CROP_CUES[name]), "precision": "float32"}
    return embedder.identity


def _folder(pictures: FaceDataset, embedder: Embedder, name: str) -> Path:
    maker = _maker(embedder, name)
    parent = cache_folder() / (name if name == "features" else f"extras/{name}")
    return parent / f"{pictures.key}-{fingerprint([embedder_key(maker), maker['precision']])}"
