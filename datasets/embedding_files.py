"""Users' own embeddings in a file for each medium: a tree of folders, or a manifest."""

import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from marn_jax.datasets.manifest import read_manifest
from marn_jax.datasets.medium import FileTypes, Medium
from marn_jax.datasets.trees import list_tree
from marn_jax.errors import InputError
from marn_jax.faces.formats import by_number
from marn_jax.features.extras import check_extra
from marn_jax.features.npz import check_frames, load_arrays, store_of_arrays
from marn_jax.features.protocols import digest
from marn_jax.features.store import FeatureStore
from marn_jax.files import fingerprint
from marn_jax.progress import slow_progress

Arrays = dict[str, np.ndarray]  # "features", and each "frame_<name>".


def read_embedding_files(path: Path, pattern: str) -> FeatureStore:
    with slow_progress("read", "files") as bar:

        @cache
        def read(file: Path) -> Arrays:
            if not file.is_file():
                raise InputError(f"{path} lists {file}, and there is no such file")
            bar.update()
            return _read(file)

        def is_still(file: Path) -> bool:
            return not file.is_dir() and len(read(file)["features"]) == 1

        types = FileTypes(_is_array, is_still, is_still, _files_of)
        media = read_manifest(path, types) if path.is_file() else list_tree(path, pattern, types)[0]
        if not media:
            matching = f" that match {pattern!r}" if pattern else ""
            raise InputError(f"no .npy files in {path}{matching}; arrange them as subject/clip.npy")
        if any(medium.marks for medium in media):
            raise InputError(f"{path}: embeddings have no boxes or landmarks; drop those columns")
        arrays = _joined([file for medium in media for file in medium.files], read)
        arrays["lengths"] = np.array(
            [sum(len(read(f)["features"]) for f in m.files) for m in media]
        )
        read.cache_clear()
    store = store_of_arrays(arrays | _labels(media), path)
    labels = [
        [each.tolist() for each in store.media.to_arrays().values()],
        store.media.contents.tolist(),
    ]
    extras = {name: digest(values) for name, values in store.extras.items()}
    store.provenance["dataset"]["fingerprint"] = fingerprint([labels, extras])
    return store


def _is_array(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz") and not path.name.startswith(".")


def _files_of(path: Path) -> list[Path]:
    return (path.is_dir() and sorted(filter(_is_array, path.iterdir()), key=by_number)) or [path]


def _read(file: Path) -> Arrays:
    if zipfile.is_zipfile(file):
        arrays = load_arrays(file)
    else:
        try:
            arrays = {"features": np.load(file, allow_pickle=False)}
        except (ValueError, EOFError) as error:
            raise InputError(
                f"{file} is not a whole .npy file of numbers; write it with numpy.save"
            ) from error
    if "features" not in arrays or any(
        key != "features" and not key.startswith("frame_") for key in arrays
    ):
        raise InputError(
            f"{file} must hold one medium's features and any frame_<name>, not "
            f"{', '.join(arrays)}; a whole dataset's .npz is given as data.path itself"
        )
    if arrays["features"].ndim == 1 and arrays["features"].size:
        arrays = {key: values[None] for key, values in arrays.items()}
    if not arrays["features"].size:  # No face was found, whatever shape says so.
        return {"features": np.zeros((0, 0))}
    features = check_frames(arrays.pop("features"), str(file))
    real = np.asarray(features.any(axis=1))
    extras = {key: check_extra(values, f"{key} in {file}", real) for key, values in arrays.items()}
    return {"features": features} | extras


def _joined(files: list[Path], read: Callable[[Path], Arrays]) -> Arrays:
    files = [file for file in files if len(read(file)["features"])]
    if not files:
        return {"features": np.zeros((0, 1))}

    def shapes(file: Path) -> str:
        arrays = sorted(read(file).items())
        return ", ".join(f"{key} of shape {list(values.shape[1:])}" for key, values in arrays)

    expected = shapes(files[0])
    if odd := next((file for file in files if shapes(file) != expected), None):
        raise InputError(
            f"a frame has {shapes(odd)} in {odd}, and {expected} in {files[0]}; "
            "all files need the same embedder and extras"
        )
    return {key: np.concatenate([read(file)[key] for file in files]) for key in read(files[0])}


def _labels(media: list[Medium]) -> Arrays:
    labels = {
        "names": [medium.name for medium in media],
        "subjects": [medium.subject for medium in media],
        "kinds": [medium.kind for medium in media],
        "sources": [medium.source or medium.name for medium in media],
        "splits": [medium.split for medium in media],
    }
    for name in dict.fromkeys(name for medium in media for name in medium.columns):
        labels[f"by_{name}"] = [medium.columns.get(name, "") for medium in media]
    return {key: np.array(values) for key, values in labels.items() if any(values)}
