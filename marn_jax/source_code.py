"""A hash of a user's method, loss or cue: its source, and that of all of theirs that it names.

Comments, layout and the rest of the file are left out, so that editing a config beside it is free.
"""

import ast
import dataclasses
import dis
import hashlib
import importlib
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from marn_jax.files import fingerprint

_LIBRARIES = [
    Path(__file__).parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
]


def code_key(code: Any) -> str:
    """Of a class or a function."""
    package = getattr(code, "__module__", None) or ""
    return fingerprint(list(_Walk(package.partition(".")[0]).describe(code)))


class _Walk:
    def __init__(self, package: str):
        self._package = package  # The method's own counts as the user's even if it is installed.
        self._met: dict[int, Any] = {}

    def describe(self, value: Any, names: frozenset[str] = frozenset()) -> Iterator[str]:
        """`names` are those that the code at hand uses, and so may take from a module."""
        value = getattr(value, "__func__", getattr(value, "fget", value))
        if isinstance(value, ModuleType):
            if self._is_own(value.__name__):
                for name in sorted(names & vars(value).keys()):
                    yield from self.describe(getattr(value, name), names - {name})
        elif isinstance(value, partial):
            yield from self.describe([value.func, value.args, value.keywords])
        elif isinstance(value, dict):
            yield from self.describe(list(value.items()))
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self.describe(item)
        elif isinstance(value, set | frozenset):
            yield repr(sorted(map(repr, value)))
        elif isinstance(value, str | bytes | int | float | None):
            yield repr(value)
        elif not isinstance(value, type) and hasattr(value, "__array__"):
            yield hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        elif id(value) not in self._met:
            self._met[id(value)] = value
            yield from self._definition(inspect.unwrap(value))

    def _definition(self, value: Any) -> Iterator[str]:
        if not isinstance(value, type | FunctionType):
            yield from self.describe(type(value))
            if dataclasses.is_dataclass(value) or self._is_own(type(value).__module__):
                yield from self.describe(getattr(value, "__dict__", None))
        elif not self._is_own(value.__module__):
            yield value.__name__
        elif isinstance(value, type):
            yield from self.describe(value.__bases__)
            for name, member in vars(value).items():
                if not name.startswith(("__", "_abc", "_parent", "_state")) or _is_written(member):
                    yield from self.describe([name, member])
        else:
            yield from self._function(value)

    def _function(self, function: FunctionType) -> Iterator[str]:
        codes = list(_nested(function.__code__))
        try:
            yield ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
        except OSError, SyntaxError:  # Typed at a prompt, or a lambda inside a longer statement.
            for code in codes:
                constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
                yield from self.describe([code.co_code, code.co_names, constants])
        names = frozenset(name for code in codes for name in code.co_names)
        closed = [cell.cell_contents for cell in function.__closure__ or ()]
        used = [function.__globals__[name] for name in sorted(names & function.__globals__.keys())]
        for value in (
            *used,
            *closed,
            *_imported(codes),
            function.__defaults__,
            function.__kwdefaults__,
        ):
            yield from self.describe(value, names)

    def _is_own(self, module: str | None) -> bool:
        if (module or "").partition(".")[0] == self._package:
            return True
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        return file is not None and not any(map(Path(file).is_relative_to, _LIBRARIES))


def _is_written(member: Any) -> bool:
    """Whether a special method is the author's, and not one that a dataclass or Flax has added."""
    return callable(member) and getattr(member, "__name__", "") in ("__call__", "__post_init__")


def _imported(codes: list[CodeType]) -> Iterator[ModuleType]:
    """The modules that are imported inside a function."""
    for step in (step for code in codes for step in dis.get_instructions(code)):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # It may be optional, or relative.
                yield importlib.import_module(step.argval)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
