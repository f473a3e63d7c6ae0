"""An aggregator on disk: `aggregator.safetensors`, and `aggregator.json`, which vouches for it."""

import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.contract import apply_module
from marn_jax.aggregators.registry import AGGREGATORS, BUILT_IN, build_module
from marn_jax.aggregators.trained import Aggregator
from marn_jax.errors import DamagedError, InputError
from marn_jax.features.templates import TemplateBatch, unit_rows
from marn_jax.files import fingerprint, read_json, write_json
from marn_jax.hub import download
from marn_jax.seen import Seen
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
    }
    if aggregator.name not in BUILT_IN and aggregator.variables:
        record["example"] = _example(aggregator).tolist()
    write_json(folder / "aggregator.json", record)


def load_aggregator(source: str | Path) -> Aggregator:
    """Loads a workdir, an export, "hf://owner/repository", or "sface": the bundled weights."""
    folder = locate_aggregator(source)
    record = _record(folder)
    name, options, about = record["model"]["name"], record["model"]["options"], record["about"]
    if name not in AGGREGATORS:
        raise InputError(
            f"{folder} holds the method {name!r}; call register_aggregator for it first"
        )
    variables = load_tree(folder / "aggregator.safetensors", record.get("sha256"))
    profile = variables.pop("profile", {})
    seen = Seen.from_json(record["seen"]) if record.get("seen") else None
    module = build_module(about.get("fallback", name), options)
    loaded = Aggregator(name, module, variables, record["dimension"], about, options, seen, profile)
    if "example" in record and not _gives(loaded, record["example"]):
        raise InputError(
            f"the code of {name} has changed, and the weights in {folder} no longer give what "
            "they gave; restore the code, or train again in a new workdir"
        )
    return loaded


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
    except (FileNotFoundError, DamagedError):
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


def _example(aggregator: Aggregator) -> np.ndarray:
    """Some of what it gives for a fixed clip and a fixed set of stills, alike on any device."""
    times = np.arange(8 * aggregator.dimension).reshape(1, 8, -1)
    frames = np.sin(times**2 % 9973, dtype=np.float32) * np.linspace(0.5, 2, 8)[:, None]
    variables, vectors = jax.device_get(aggregator.variables), []
    with jax.default_matmul_precision("highest"):
        for is_video in (True, False):
            batch = TemplateBatch.of(frames, np.array([8]), is_video)
            pooled = jax.jit(apply_module, static_argnums=0)(aggregator.module, variables, batch)
            vectors.append(unit_rows(np.asarray(pooled.vectors))[0, :64])
    return np.concatenate(vectors)


def _gives(aggregator: Aggregator, example: list[float]) -> bool:
    try:
        return np.allclose(_example(aggregator), example, atol=1e-3, equal_nan=True)
    except Exception:  # The code is the user's, and may no longer fit its weights at all.
        return False
