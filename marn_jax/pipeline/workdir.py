"""A workdir's record of what it holds, which keeps two experiments from mixing in it."""

import platform
import subprocess
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from marn_jax import __version__
from marn_jax.errors import DamagedError, InputError
from marn_jax.fields import flatten
from marn_jax.files import read_json, write_json
from marn_jax.settings import Experiment

FORMAT = 2
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_WEIGHTS = ("aggregator.json", "embedder.json", "checkpoints", "checkpoints.txt")


class WorkdirConflict(InputError):
    """The folder holds something else, which is left as it is."""


def local_folder(given: str | Path) -> Path:
    if "://" in str(given):
        raise InputError(f"{given} must be a folder; set MARN_BUCKET for checkpoints in a bucket")
    return Path(given).expanduser()


def read_record(folder: Path) -> dict[str, Any] | None:
    path = folder / "config.json"
    try:
        return read_json(path, FORMAT, "config", "identity") if path.is_file() else None
    except DamagedError as error:
        raise DamagedError(f"{error}; restore it, or choose another --workdir") from error


def recorded_options(folder: Path) -> dict[str, Any]:
    """A baseline keeps the fields that it began with."""
    from marn_jax.pipeline.first_release import upgraded_model

    record = read_record(folder)
    model = upgraded_model(record["identity"].get("model", {})) if record else {}
    return {field: value for field, value in model.items() if field != "name"}


def recorded_steps(folder: Path) -> int | None:
    record = read_record(folder)
    return record["identity"].get("train", {}).get("steps") if record else None


def require_same(folder: Path, identity: dict[str, Any], may_carry_on: bool = False) -> None:
    """Refuses a folder whose record differs from `identity`, all that decides a trained model.

    If it `may_carry_on`, a run at a constant rate may be given more steps.
    """
    from marn_jax.pipeline.first_release import upgraded_identity

    if not (record := read_record(folder)):
        # Weights are written after the record, so this is asked again if they have just appeared.
        if any((folder / name).exists() for name in _WEIGHTS) and not read_record(folder):
            raise WorkdirConflict(
                f"{folder} holds weights but no config.json to say what made them; choose another "
                "--workdir, with --config.pretrained=THIS_FOLDER to score them"
            )
        return
    if not record["identity"]:
        raise WorkdirConflict(f"{folder} holds a sweep; choose another --workdir")
    recorded = flatten(upgraded_identity(record, folder))
    for field, value in flatten(identity).items():
        value = list(value) if isinstance(value, tuple) else value
        # A field that the record lacks is newer than it, and its default changes nothing.
        if recorded.get(field, value) == value:
            continue
        advice = "choose another --workdir, or add --restart to start over"
        if field == "train.steps" and value > recorded[field]:
            if recorded["train.schedule"] == "cosine":
                advice = f"a cosine schedule cannot be lengthened, so {advice}"
            elif may_carry_on:
                continue
            else:
                advice = "`marn run` carries on to that step"
        raise WorkdirConflict(
            f"{folder} holds a run of another config: {field} is {recorded[field]!r} there "
            f"and {value!r} here; {advice}"
        )


def require_sweep(folder: Path) -> None:
    if (record := read_record(folder)) and record["identity"]:
        raise WorkdirConflict(
            f"{folder} holds a single run; choose another --workdir for the sweep"
        )


def record(folder: Path, experiment: Experiment, identity: dict[str, Any]) -> None:
    """Writes the config, and the first time also the software and devices."""
    from marn_jax.devices import is_leader

    if is_leader():
        own = {"format": FORMAT, "identity": identity, "config": asdict(experiment)}
        write_json(folder / "config.json", (read_record(folder) or _environment()) | own)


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
    except OSError, subprocess.CalledProcessError:
        return None
