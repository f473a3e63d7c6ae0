"""A store as an `.npz` that reads back whole: with its extras, protocols and what made it.

Those last are under the keys that start with `origin`. Each holds only while what it describes is
unchanged, as people edit such files.
"""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.errors import InputError
from marn_jax.features import protocols
from marn_jax.features.media import Media
from marn_jax.features.store import FeatureStore, frame_digests
from marn_jax.files import atomic_write, fingerprint

FORMAT = 1
_KINDS = {
    "templates": protocols.MediaGroups,
    "verification": protocols.Verification,
    "identification": protocols.Identification,
    "all_pairs": protocols.AllPairs,
    "classification": protocols.Classification,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def write_npz(store: FeatureStore, path: Path) -> None:
    arrays = {"features": store.features} | store.media.to_arrays()
    if np.all(store.media.splits == ""):
        del arrays["splits"]
    arrays |= {f"frame_{name}": values for name, values in store.extras.items()}

    def stowed(value: Any) -> Any:
        if type(value) in _NAMES:
            return {"kind": _NAMES[type(value)]} | {
                f.name: stowed(getattr(value, f.name)) for f in fields(value)
            }
        if isinstance(value, np.ndarray):
            arrays[key := f"origin_{len(arrays)}"] = value
            return key
        return value

    origin = store.provenance | {
        "format": FORMAT,
        "labels": _labels_key(store.media),
        "frames": fingerprint(frame_digests(store.features, store.media).tolist()),
        "contents": stowed(store.media.contents),
        "protocols": {name: stowed(protocol) for name, protocol in store.protocols.items()},
    }
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, origin=json.dumps(origin), **arrays)


def with_origin(store: FeatureStore, arrays: dict[str, np.ndarray], path: Path) -> FeatureStore:
    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            parts = {name: restored(each) for name, each in value.items() if name != "kind"}
            return _KINDS[value["kind"]](**parts)
        return arrays[value] if isinstance(value, str) else value

    dataset, embedder = store.provenance["dataset"], store.provenance["embedder"]
    try:
        origin = json.loads(arrays["origin"].item())
        if origin["format"] > FORMAT:
            raise ValueError("its format is newer")
        dataset = dataset | {
            key: origin["dataset"][key]
            for key in ("simulated", "degrade")
            if key in origin["dataset"]
        }
        if origin["labels"] == _labels_key(store.media):
            dataset = origin["dataset"] | {"fingerprint": dataset["fingerprint"]}
            official = {name: restored(each) for name, each in origin["protocols"].items()}
            store = replace(store, protocols=official)
        if origin["frames"] == fingerprint(store.media.contents.tolist()):
            embedder = origin["embedder"]
            store = replace(
                store, media=replace(store.media, contents=restored(origin["contents"]))
            )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}: its keys origin and origin_* are not as this release's `marn embed` writes "
            f"them ({error}); remove them all"
        ) from error
    return replace(store, provenance={"dataset": dataset, "embedder": embedder})


def _labels_key(media: Media) -> str:
    return fingerprint([each.tolist() for each in (media.names, media.subjects, media.kinds)])
