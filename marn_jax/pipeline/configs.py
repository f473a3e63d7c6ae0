"""From a config file and the command line's overrides to a checked `Experiment`."""

import os
from pathlib import Path
from typing import Any

from marn_jax.errors import InputError, require_choice
from marn_jax.fields import build, overridden
from marn_jax.pipeline.workdir import read_record
from marn_jax.settings import Experiment
from marn_jax.user_code import blame, run_file

_BUNDLED = Path(__file__).parents[1] / "configs"


def bundled_configs() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob("*.py") if path.stem != "default")


def load_experiment(
    config: Any, workdir: Path | None, overrides: dict[str, Any], default: str = "quickstart"
) -> Experiment:
    """With no config, a workdir that has been used supplies its own."""
    record = read_record(workdir) if workdir and not config else None
    if hasattr(config, "to_dict"):
        fields = config.to_dict()
    elif isinstance(config, str | os.PathLike | None):
        fields = record["config"] if record else _read(os.fspath(config or default))
    else:
        raise InputError(
            f"config must be a name, a path or a ConfigDict, not {type(config).__name__}"
        )
    return build(Experiment, overridden(fields, overrides))


def _read(config: str) -> dict[str, Any]:
    if config.endswith(".py") or "/" in config:
        path = Path(config).expanduser()
    else:
        require_choice("config", config, bundled_configs())
        path = _BUNDLED / f"{config}.py"
    if not (path.is_file() and path.suffix == ".py"):
        raise InputError(
            f"no config at {path}; give a .py file, or one of: {', '.join(bundled_configs())}"
        )
    module = run_file(path)
    try:
        return module.get_config().to_dict()
    except Exception as error:  # The file is the user's own program.
        advice = f"{path} must have a get_config() that returns a ConfigDict: {error}"
        raise InputError(blame(error) or advice) from error
