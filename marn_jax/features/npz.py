"""Users' own embeddings, from one `.npz` file."""

import hashlib
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from marn_jax.errors import InputError, require_choice
from marn_jax.features.media import KINDS, SPLITS, Media, spelt_as
from marn_jax.features.store import FeatureStore
from marn_jax.files import file_sha256

_REQUIRED = ("features", "lengths", "subjects")
_ROWS_AT_ONCE = 4096
_OPTIONAL = ("splits", "kinds", "sources", "scales")
OWN_EMBEDDER = {"name": "your own"}
# Squared lengths must stay inside float32.
LARGEST_VALUE = 1e15


def read_npz(path: Path) -> FeatureStore:
    """Reads and checks the file. Keys that start with `by_` are columns for breakdowns."""
    arrays = _load(path)
    try:
        for key in arrays:
            if not key.startswith("by_"):
                require_choice("key", key, (*_REQUIRED, *_OPTIONAL, "by_<column>"))
        if "features" in arrays and arrays["features"].ndim == 3:
            arrays |= _flattened(arrays)
        if missing := [key for key in _REQUIRED if key not in arrays]:
            raise InputError(f"add the missing key {missing[0]!r}; it needs {', '.join(_REQUIRED)}")
        features = check_frames(arrays["features"], "features")
        if "scales" in arrays:
            if arrays["scales"].shape != features.shape[:1] or arrays["scales"].dtype.kind != "f":
                raise InputError("scales must hold one float for each row of features")
            features = check_frames(features * arrays["scales"][:, None], "features times scales")
        features, media = _without_padding(features, _media(arrays, len(features)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    dataset = {"name": path.name, "fingerprint": file_sha256(path)}
    templates = np.split(features, media.offsets[1:])
    contents = [hashlib.sha256(each.tobytes()).hexdigest()[:16] for each in templates]
    media = replace(media, contents=np.array(contents))
    return FeatureStore(features, media, {"dataset": dataset, "embedder": OWN_EMBEDDER})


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


def _load(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"no file at {path}; set data.path to an .npz of your embeddings")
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
    return flat | {key: arrays[key].ravel() for key in arrays.keys() & {"scales"}}


def _without_padding(features: np.ndarray, media: Media) -> tuple[np.ndarray, Media]:
    """Drops the rows of zeros, in place, as the array may fill half the memory."""
    rows = np.flatnonzero(features.any(axis=1))
    if not len(rows):
        raise InputError("features holds only zeros, which stand for padding")
    if len(rows) == len(features):
        return features, media
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = rows[start : start + _ROWS_AT_ONCE]
        features[start : start + len(block)] = features[block]
    lengths = np.diff(np.searchsorted(rows, media.offsets), append=len(rows))
    return features[: len(rows)], replace(media, lengths=lengths)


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
        names=names,
        lengths=lengths,
        subjects=subjects,
        kinds=choices("kinds", "video", KINDS),
        sources=sources,
        splits=choices("splits", "", SPLITS),
        columns={key[3:]: text(key) for key in arrays if key.startswith("by_")},
    )
