"""Users' own embeddings, from one `.npz` file."""

import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from marn_jax.errors import InputError, require_choice
from marn_jax.features.exports import with_origin
from marn_jax.features.extras import check_extra
from marn_jax.features.media import KINDS, SPLITS, Media, spelt_as
from marn_jax.features.store import FeatureStore, frame_digests
from marn_jax.files import file_sha256

_REQUIRED = ("features", "lengths", "subjects")
_ROWS_AT_ONCE = 4096
_OPTIONAL = ("splits", "kinds", "sources", "scales", "names", "role", "roles")
OWN_EMBEDDER = {"name": "your own"}
# Squared lengths must stay inside float32.
LARGEST_VALUE = 1e15


def read_npz(path: Path) -> FeatureStore:
    arrays = load_arrays(path)
    origin = {key: arrays.pop(key) for key in list(arrays) if re.fullmatch(r"origin(_\d+)?", key)}
    store = store_of_arrays(arrays, path)
    store.provenance["dataset"]["fingerprint"] = file_sha256(path)
    return with_origin(store, origin, path) if origin else store


def store_of_arrays(arrays: dict[str, np.ndarray], path: Path) -> FeatureStore:
    """Keys that start with `by_` are columns for breakdowns, and those with `frame_` extras."""
    try:
        for key in arrays:
            if not key.startswith(("by_", "frame_")):
                require_choice("key", key, (*_REQUIRED, *_OPTIONAL, "by_<column>", "frame_<extra>"))
        if "features" in arrays and arrays["features"].ndim == 3:
            arrays |= _flattened(arrays)
        if missing := [key for key in _REQUIRED if key not in arrays]:
            raise InputError(f"add the missing key {missing[0]!r}; it needs {', '.join(_REQUIRED)}")
        features = check_frames(arrays["features"], "features")
        if "scales" in arrays:
            if arrays["scales"].shape != features.shape[:1] or arrays["scales"].dtype.kind != "f":
                raise InputError("scales must hold one float for each row of features")
            features = check_frames(features * arrays["scales"][:, None], "features times scales")
        media, real = _media(arrays, len(features)), np.asarray(features.any(axis=1))
        extras = {
            key.removeprefix("frame_"): check_extra(values, key, real)
            for key, values in arrays.items()
            if key.startswith("frame_")
        }
        if not real.any():
            raise InputError("features holds only zeros, which stand for padding")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    rows = np.flatnonzero(real)
    features = _compacted(features, rows)
    extras = {name: _compacted(values, rows) for name, values in extras.items()}
    media = replace(media, lengths=np.diff(np.searchsorted(rows, media.offsets), append=len(rows)))
    media = replace(media, contents=frame_digests(features, media))
    provenance = {
        "dataset": {"name": path.resolve().name if path.is_dir() else path.name},
        "embedder": OWN_EMBEDDER,
    }
    return FeatureStore(features, media, provenance, extras=extras)


def check_frames(frames: np.ndarray, name: str, dimension: int | None = None) -> np.ndarray:
    """Returns `frames` as floats, if it is a finite `[n, D]` array."""
    if (
        frames.ndim != 2
        or frames.dtype.kind not in "fiu"
        or frames.shape[1] != (dimension or max(frames.shape[1], 1))
    ):
        raise InputError(
            f"{name} must be numbers of shape [frames, {dimension or 'D'}], "
            f"not {frames.dtype} of shape {list(frames.shape)}"
        )
    # The extremes are NaN if any value is, and finding them needs no copy of a large array.
    if (
        frames.size
        and not -LARGEST_VALUE < float(frames.min()) <= float(frames.max()) < LARGEST_VALUE
    ):
        row = np.argmin((np.abs(frames, dtype=np.float64) < LARGEST_VALUE).all(axis=1))
        raise InputError(
            f"{name} has a NaN, infinite or huge value in row {row}; remove or recompute that frame"
        )
    return frames if frames.dtype in (np.float16, np.float32) else frames.astype(np.float32)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(
            f"no file at {path}; set data.path to an .npz of your embeddings, "
            "or to a folder or manifest of .npy files"
        )
    arrays = {}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            for key in archive:
                try:
                    arrays[key] = np.asarray(archive[key])
                except ValueError as error:
                    raise InputError(
                        f"{path}: {key} holds Python objects, which are unsafe to load; "
                        "save it as numbers or as text, with .astype(str)"
                    ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not a whole .npz file; write it with numpy.savez") from error
    return arrays


def _flattened(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`[N, T, D]` features as rows. What lies past a template's length becomes padding."""
    features = arrays["features"]
    count, longest, size = features.shape
    if "lengths" in arrays:
        lengths = _whole_lengths(arrays["lengths"])
        if len(lengths) != count or lengths.max(initial=0) > longest:
            raise InputError(
                f"features of shape {list(features.shape)} need {count} lengths of at most "
                f"{longest}, or none; or give them as numbers of shape [frames, D]"
            )
        features[np.arange(longest) >= lengths[:, None]] = 0
    flat = {"features": features.reshape(count * longest, size), "lengths": np.full(count, longest)}
    for key, values in arrays.items():
        if key.startswith("frame_") and values.shape[:2] != (count, longest):
            raise InputError(
                f"{key} must start with the shape [{count}, {longest}], as features does, "
                f"not {list(values.shape)}"
            )
        if key.startswith("frame_"):
            flat[key] = values.reshape(count * longest, *values.shape[2:])
    return flat | {key: arrays[key].ravel() for key in arrays.keys() & {"scales"}}


def _compacted(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Keeps `rows`, in place, as the array may fill half the memory."""
    if len(rows) == len(values):
        return values
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = rows[start : start + _ROWS_AT_ONCE]
        values[start : start + len(block)] = values[block]
    return values[: len(rows)]


def _whole_lengths(lengths: np.ndarray) -> np.ndarray:
    if (
        lengths.ndim != 1
        or lengths.dtype.kind not in "iuf"
        or np.any((lengths < 0) | (lengths % 1 != 0))
    ):
        raise InputError("lengths must hold a whole number of frames for each template")
    return lengths.astype(np.int64)


def _media(arrays: dict[str, np.ndarray], frames: int) -> Media:
    lengths = _whole_lengths(arrays["lengths"])
    if lengths.sum() != frames or not frames:
        raise InputError(
            f"lengths add up to {lengths.sum()} and features has {frames} rows; "
            "they must be equal, and not zero"
        )
    names = np.arange(len(lengths)).astype(str)

    def text(key: str, default: np.ndarray | str = "") -> np.ndarray:
        values = arrays.get(key, np.broadcast_to(default, lengths.shape))
        if values.shape != lengths.shape:
            raise InputError(
                f"{key} must have one entry for each of the {len(lengths)} templates, "
                f"not shape {list(values.shape)}"
            )
        if values.dtype.kind == "S":
            values = np.strings.decode(values, "utf-8", "backslashreplace")
        return np.strings.strip(values.astype(str))

    def choices(key: str, default: str, allowed: tuple[str, ...]) -> np.ndarray:
        if key not in arrays:
            return text(key, default)
        distinct, inverse = np.unique(text(key), return_inverse=True)
        spelt = [spelt_as(f"value in {key}", value, allowed) for value in distinct.tolist()]
        return np.array(spelt)[inverse]

    subjects, sources = text("subjects"), text("sources", names)
    for key, values in (("subjects", subjects), ("sources", sources)):
        if (blank := np.isin(values, ("", "nan"))).any():
            raise InputError(f"{key} is blank for template {blank.argmax()}; give each a value")
    if np.sum(np.strings.startswith(np.unique(subjects), "-")) == 1 and "-1" in subjects:
        raise InputError(
            "subject -1 would be one person; remove those templates, or give each an id"
        )
    return Media(
        names=text("names", names),
        lengths=lengths,
        subjects=subjects,
        kinds=choices("kinds", "video", KINDS),
        sources=sources,
        splits=choices("splits", "", SPLITS),
        columns={key[3:]: text(key) for key in arrays if key.startswith("by_")}
        | {key[:4]: text(key) for key in ("role", "roles") if key in arrays},
    )
