"""Checks config values against the types that our dataclasses declare."""

import ast
import dataclasses
import math
import os
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from marn_jax.errors import InputError, require_choice

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def build[Settings](kind: type[Settings], values: Any, prefix: str = "") -> Settings:
    """A dataclass from nested dictionaries, refusing unknown fields and unsuitable values."""
    if expand := getattr(kind, "expand", None):  # The section has a short form.
        values = expand(dict(values) if isinstance(values, Mapping) else {"name": values})
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix[:-1]} is a section; set one of its fields, as {prefix}NAME")
    hints = get_type_hints(kind)
    for name in values:
        require_choice("field", prefix + name, [prefix + known for known in hints])
    return kind(
        **{name: convert(value, hints[name], prefix + name) for name, value in values.items()}
    )


def convert(value: Any, kind: Any, name: str) -> Any:
    """`value` as `kind`. Text is parsed, since that is how the command line gives everything."""
    origin, arguments = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind):
        return build(kind, value, f"{name}.")  # type: ignore[arg-type]
    if origin in (Union, UnionType) and NoneType in arguments:
        is_unset = value in (None, "None") or (value == "" and hasattr(arguments[0], "expand"))
        return None if is_unset else convert(value, arguments[0], name)
    if origin is Literal:
        require_choice(name, value, arguments)
        return value
    if origin is tuple:
        return tuple(convert(item, arguments[0], name) for item in as_sequence(value))
    if origin is dict and arguments[1] is float and isinstance(value, Mapping):
        return {key: convert(item, float, f"{name}.{key}") for key, item in value.items()}
    try:
        if kind is bool:
            return _TRUTH[str(value).lower()]
        if kind is str:
            return os.fspath(value)
        if kind is dict or origin is dict:
            return dict(value)
        if kind in (int, float):
            number = int(value) if str(value).isdecimal() else float(value)
            if not math.isfinite(number) or kind(number) != number or isinstance(value, bool):
                raise ValueError(value)
            return kind(number)
    except (KeyError, TypeError, ValueError) as error:
        wanted = {bool: "true or false", str: "text", int: "a whole number", float: "a number"}
        raise InputError(
            f"{name} must be {wanted.get(kind, 'a section')}, not {value!r}"
        ) from error
    return value


def as_sequence(value: Any) -> list[Any]:
    """A list from a sequence, from one value, or from text such as "a,b" or "(1, 2)"."""
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value)
        except ValueError, SyntaxError:
            return [item.strip() for item in value.strip("()[]").split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple | range) else [value]


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one, with keys such as "model.modes"."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= (
            flatten(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: value}
        )
    return flat


def overridden(nested: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `nested` with each dotted path of `changes` set, sections before their fields."""
    result = dict(nested)
    for path in sorted(changes, key=lambda path: path.count(".")):
        key, _, rest = path.partition(".")
        if not rest:
            result[key] = changes[path]
            continue
        section = result.get(key) or {} if isinstance(result.get(key), str | None) else result[key]
        section = {"name": section} if isinstance(section, str) else section  # Its short form.
        if not isinstance(section, Mapping):
            raise InputError(f"unknown field {path!r}: {key} has no fields inside it")
        result[key] = overridden(section, {rest: changes[path]})
    return result
