"""From a config file and the command line's overrides to a checked `Experiment`."""

import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from marn_jax.errors import InputError, require_choice
from marn_jax.fields import build, overridden
from marn_jax.files import fingerprint
from marn_jax.pipeline.workdir import read_record
from marn_jax.settings import Experiment

_BUNDLED = Path(__file__).parents[1] / "configs"


def bundled_configs() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob("*.py") if path.stem != "default")


def load_experiment(
    config: str | None, workdir: Path | None, overrides: dict[str, Any], default: str = "quickstart"
) -> Experiment:
    """With no config, a workdir that has been used supplies its own."""
    record = read_record(workdir) if workdir and not config else None
    fields = record["config"] if record else _read(config or default)
    return build(Experiment, overridden(fields, overrides))


def _read(config: str) -> dict[str, Any]:
    if config.endswith(".py") or "/" in config:
        path = Path(config).expanduser()
    else:
        require_choice("config", config, bundled_configs())
        path = _BUNDLED / f"{config}.py"
    spec = importlib.util.spec_from_file_location(f"config_{fingerprint(str(path))}", path)
    if not (path.is_file() and spec):
        raise InputError(
            f"no config at {path}; give a .py file, or one of: {', '.join(bundled_configs())}"
        )
    # Dataclasses, and so a user's own aggregators, look their module up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        # Cached bytecode is known by size and whole seconds, and so can miss an edit.
        exec(compile(path.read_bytes(), spec.origin or path, "exec"), vars(module))
        return module.get_config().to_dict()
    except Exception as error:  # The file is the user's own program.
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == spec.origin
        ]
        where = (
            f"{path}, line {lines[-1]}"
            if lines
            else f"{path} must have a get_config() that returns a ConfigDict"
        )
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
