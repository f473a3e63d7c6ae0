"""A workdir's record of what it holds, which keeps two experiments from mixing in it."""

import platform
import subprocess
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from marn_jax import __version__
from marn_jax.errors import InputError
from marn_jax.fields import flatten
from marn_jax.files import read_json, write_json
from marn_jax.settings import Experiment

FORMAT = 1
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def recorded_config(folder: Path) -> dict[str, Any] | None:
    path = folder / "config.json"
    return read_json(path, FORMAT)["config"] if path.is_file() else None


def with_its_reader(experiment: Experiment, folder: Path) -> Experiment:
    """A run carries on with the crops that it began with, so that no table mixes two readers."""
    recorded = recorded_config(folder) or recorded_config(folder / "embedder")
    if not recorded:
        return experiment
    reader = recorded["data"].get("reader", 1)
    return replace(experiment, data=replace(experiment.data, reader=reader))


def require_same(folder: Path, identity: dict[str, Any]) -> None:
    """Refuses a folder whose record differs from `identity`, all that decides a trained model."""
    if not (folder / "config.json").is_file():
        return
    recorded = flatten(read_json(folder / "config.json", FORMAT).get("identity", {}))
    if not recorded:
        raise InputError(f"{folder} holds a sweep; choose another --workdir")
    for field, value in flatten(identity).items():
        value = list(value) if isinstance(value, tuple) else value
        # A field that the record lacks is newer than it, and its default changes nothing.
        if recorded.get(field, value) != value:
            raise InputError(
                f"{folder} holds a run of another config: {field} is {recorded[field]!r} there "
                f"and {value!r} here; choose another --workdir, or delete that one"
            )


def record(folder: Path, experiment: Experiment, identity: dict[str, Any]) -> None:
    """Writes the config, and the first time also the software and devices."""
    from marn_jax.devices import is_leader

    path = folder / "config.json"
    known = read_json(path, FORMAT) if path.is_file() else {"identity": identity, **_environment()}
    if bool(known["identity"]) != bool(identity):
        raise InputError(f"{folder} holds a single run; choose another --workdir for the sweep")
    if is_leader():
        write_json(path, known | {"format": FORMAT, "config": asdict(experiment)})


def _environment() -> dict[str, Any]:
    import jax

    versions = {"marn-jax": __version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
        "commit": _commit(),
        "devices": [device.device_kind for device in jax.devices()],
        "processes": jax.process_count(),
    }


def _commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
