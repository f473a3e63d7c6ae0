"""Running a user's Python file, and telling where in it something went wrong."""

import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from marn_jax.errors import InputError
from marn_jax.files import fingerprint

_PREFIX = "marn_config_"


def run_file(path: Path) -> ModuleType:
    """As with a script, the modules beside it can be imported."""
    spec = importlib.util.spec_from_file_location(_PREFIX + fingerprint(str(path)), path)
    assert spec is not None
    # Dataclasses, and so a user's own aggregators, look their module up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    folder = path.absolute().parent
    if not folder.is_relative_to(Path(__file__).parent) and str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        # Cached bytecode is known by size and whole seconds, and so can miss an edit.
        exec(compile(path.read_bytes(), spec.origin or path, "exec"), vars(module))
    except InputError:
        raise
    except Exception as error:  # The file is the user's own program.
        raise InputError(blame(error) or f"{path}: {type(error).__name__}: {error}") from error
    return module


def blame(error: BaseException) -> str | None:
    """One line with the last place in such a file that the error passed through, if any."""
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_PREFIX)
    ]
    return f"{places[-1]}: {type(error).__name__}: {error}" if places else None
