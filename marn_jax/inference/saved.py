"""An aggregator on disk: `aggregator.safetensors`, and `aggregator.json`, which vouches for it.

A user's own method also has `aggregator_source.py`, the file that defines it.
"""

import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.calling import apply_module
from marn_jax.aggregators.registry import (
    AGGREGATORS,
    BUILT_IN,
    SOURCES,
    build_module,
    register_aggregator,
)
from marn_jax.errors import DamagedError, InputError
from marn_jax.features.extras import ExtraType
from marn_jax.features.templates import TemplateBatch, unit_rows
from marn_jax.files import atomic_write, fingerprint, read_json, write_json
from marn_jax.hub import download
from marn_jax.inference.trained import Aggregator
from marn_jax.seen import Seen
from marn_jax.user_code import run_file
from marn_jax.weights import load_tree, save_tree

FORMAT = 2
BUNDLED = {"sface": Path(__file__).parent / "sface"}


def save_aggregator(aggregator: Aggregator, folder: Path) -> None:
    tensors = aggregator.variables | ({"profile": aggregator.profile} if aggregator.profile else {})
    record = {
        "format": FORMAT,
        "model": {"name": aggregator.name, "options": aggregator.options},
        "dimension": aggregator.dimension,
        "about": aggregator.about,
        "sha256": save_tree(folder / "aggregator.safetensors", tensors),
        "seen": aggregator.seen and aggregator.seen.to_json(),
        "extras": aggregator.extras,
    }
    if source := SOURCES.get(aggregator.name):
        record["class"] = AGGREGATORS[aggregator.name].__name__
        with atomic_write(folder / "aggregator_source.py") as file:
            file.write(source)
    if aggregator.name not in BUILT_IN and aggregator.variables:
        record["example"] = _example(aggregator).tolist()
    write_json(folder / "aggregator.json", record)


def load_aggregator(source: str | Path, trust_code: bool = False) -> Aggregator:
    """Loads a workdir, an export, "hf://owner/repository", or "sface": the bundled weights.

    A method that is not built in must be registered. With `trust_code`, the `aggregator_source.py`
    beside the weights is run to do that.
    """
    folder = locate_aggregator(source)
    record = _record(folder)
    name, about = record["model"]["name"], record["about"]
    if trust_code and name not in BUILT_IN and "class" in record:
        is_remote = str(source).startswith("hf://")
        _register(
            record,
            download(f"{source}/aggregator_source.py")
            if is_remote
            else folder / "aggregator_source.py",
        )
    if name not in AGGREGATORS:
        trust = (
            ", or read its aggregator_source.py and pass trust_code=True or --trust_code"
            if "class" in record
            else ""
        )
        raise InputError(
            f"{folder} holds the method {name!r}; call register_aggregator for it first{trust}"
        )
    variables = load_tree(folder / "aggregator.safetensors", record.get("sha256"))
    options = upgraded_options(name, record["model"]["options"])
    loaded = Aggregator(
        name,
        build_module(about.get("fallback", name), options),
        {collection: tree for collection, tree in variables.items() if collection != "profile"},
        record["dimension"],
        about,
        options,
        Seen.from_json(record["seen"]) if record.get("seen") else None,
        variables.get("profile", {}),
        {
            each: ExtraType(tuple(shape), dtype)
            for each, (shape, dtype) in record.get("extras", {}).items()
        },
    )
    if "example" in record and not _gives(loaded, record["example"]):
        raise InputError(
            f"the code of {name} has changed, and the weights in {folder} no longer give what "
            "they gave; restore the code, or train again in a new workdir"
        )
    return loaded


def export_aggregator(source: Path, folder: Path, about: dict[str, Any]) -> dict[str, Any]:
    """Copies its files, and runs none of its code. Gives the source's `aggregator.json`."""
    if is_saved(folder):
        raise InputError(
            f"{folder} already holds an aggregator; choose another folder, or delete it"
        )
    record = _record(source)
    load_tree(source / "aggregator.safetensors", record.get("sha256"))
    for name in (
        "aggregator.safetensors",
        *(["aggregator_source.py"] if "class" in record else []),
    ):
        with atomic_write(folder / name) as file:
            file.write((source / name).read_bytes())
    write_json(folder / "aggregator.json", record | {"about": record["about"] | about})
    return record


def upgraded_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1.0's ProxyFusion lacked these two fields, and what they switch on."""
    if name == "proxy_fusion":
        return {"authors_layers": False, "dropout": 0.0} | options
    return options


def locate_aggregator(source: str | Path) -> Path:
    if str(source).startswith("hf://"):
        download(f"{source}/aggregator.safetensors")
        source = download(f"{source}/aggregator.json").parent
    folder = Path(BUNDLED.get(source, source) if isinstance(source, str) else source).expanduser()
    if not (folder / "aggregator.json").is_file():
        raise InputError(
            f"no trained aggregator in {folder}; give 'sface', or a workdir that "
            "`marn train` has finished"
        )
    return folder


def is_saved(folder: Path) -> bool:
    """Whether the folder holds a whole aggregator."""
    try:
        load_tree(folder / "aggregator.safetensors", _record(folder).get("sha256"))
    except FileNotFoundError, DamagedError:
        return False
    return True


def weights_key(aggregator: Aggregator) -> str:
    """A hash of what it computes, wherever it is kept."""
    leaves = [
        (jax.tree_util.keystr(path), hashlib.sha256(np.asarray(leaf).tobytes()).hexdigest())
        for path, leaf in jax.tree.leaves_with_path(aggregator.variables)
    ]
    decisive = [aggregator.about.get(key) for key in ("fallback", "classes")]
    return fingerprint([aggregator.name, aggregator.options, decisive, leaves])


def _record(folder: Path) -> dict[str, Any]:
    return read_json(folder / "aggregator.json", FORMAT, "model", "dimension", "about")


def _register(record: dict[str, Any], path: Path) -> None:
    """A config file registers its method in `get_config`; any other file only defines it."""
    name, module = record["model"]["name"], run_file(path)
    if hasattr(module, "get_config"):
        module.get_config()
    if hasattr(module, record["class"]):
        register_aggregator(name, getattr(module, record["class"]))


def _example(aggregator: Aggregator) -> np.ndarray:
    """Some of what it gives for a fixed clip and a fixed set of stills, alike on any device."""
    times = np.arange(8 * aggregator.dimension).reshape(1, 8, -1)
    frames = np.sin(times**2 % 9973, dtype=np.float32) * np.linspace(0.5, 2, 8)[:, None]
    extras = {
        name: np.resize(np.arange(7) / 4, (1, 8, *shape)).astype(dtype)
        for name, (shape, dtype) in aggregator.extras.items()
    }
    variables, vectors = jax.device_get(aggregator.variables), []
    with jax.default_matmul_precision("highest"):
        for is_video in (True, False):
            batch = TemplateBatch.of(frames, np.array([8]), is_video, extras=extras)
            pooled = jax.jit(apply_module, static_argnums=0)(aggregator.module, variables, batch)
            vectors.append(np.asarray(pooled.vectors)[0])
    parts = [unit_rows(vector)[:64] for vector in vectors]
    if aggregator.has_own_score:
        parts.append(np.arcsinh(aggregator.score(np.stack(vectors), np.stack(vectors))).ravel())
    return np.concatenate(parts)


def _gives(aggregator: Aggregator, example: list[float]) -> bool:
    try:
        # Another device rounds a model of 16 bits otherwise.
        is_coarse = any(value in ("bfloat16", "float16") for value in aggregator.options.values())
        tolerance = 3e-2 if is_coarse else 1e-3
        return np.allclose(_example(aggregator), example, atol=tolerance, equal_nan=True)
    except Exception:  # The code is the user's, and may no longer fit its weights at all.
        return False
