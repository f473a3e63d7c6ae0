"""The fields of a method or a loss that a config can set."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_type_hints

import jax.numpy as jnp

from marn_jax.errors import InputError, require_choice
from marn_jax.fields import as_sequence, convert

_DTYPES = ("float32", "bfloat16", "float16")


def option_types(module: type) -> dict[str, Any]:
    """Fields that hold plain values or a dtype. An activation or an initialiser is code."""
    hints: dict[str, Any] = {}
    with suppress(NameError):  # An annotation may name what only a type checker imports.
        hints = get_type_hints(module)
    return {
        name: hints.get(name, Any)
        for name, default in _defaults(module).items()
        if _is_dtype(name) or default is dataclasses.MISSING or _is_plain(default)
    }


def build_options(module: type, given: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Those of `given` that the module has, as its constructor takes them."""
    defaults = _defaults(module)
    for name, default in defaults.items():
        if default is dataclasses.MISSING and name not in given:
            raise InputError(f"{module.__name__} has no default for {name}; set {prefix}{name}")
    return {
        name: _convert(given[name], kind, defaults[name], prefix + name)
        for name, kind in option_types(module).items()
        if name in given
    }


def options_of(module: Any) -> dict[str, Any]:
    """As JSON holds them."""
    values = {name: getattr(module, name) for name in option_types(type(module))}
    return {
        name: jnp.dtype(value).name if _is_dtype(name) and value is not None else _listed(value)
        for name, value in values.items()
    }


def _defaults(module: type) -> dict[str, Any]:
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(module)
        if field.init and field.name not in ("name", "parent")
    }


def _convert(value: Any, kind: Any, default: Any, name: str) -> Any:
    if _is_dtype(name):
        if value in (None, "None"):
            return None
        require_choice(name, text := getattr(value, "__name__", str(value)), _DTYPES)
        return getattr(jnp, text)
    if isinstance(default, tuple):  # Whatever its annotation, it must stay hashable.
        return _tupled(as_sequence(value))
    is_vague = kind is Any and isinstance(default, bool | int | float | str)
    return _tupled(convert(value, type(default) if is_vague else kind, name))


def _is_dtype(name: str) -> bool:
    return name.endswith("dtype")


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | None)


def _listed(value: Any) -> Any:
    return list(map(_listed, value)) if isinstance(value, tuple) else value


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
