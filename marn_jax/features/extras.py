"""Extras: named values of each frame, which travel beside its embedding."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from marn_jax.errors import InputError


class ExtraType(NamedTuple):
    """Of one frame's value, as a method receives it."""

    shape: tuple[int, ...] = ()
    dtype: str = "float32"

    @classmethod
    def of(cls, values: Any) -> ExtraType:
        """From `[frames, ...]`. Whole numbers stay whole, so that they can index a table."""
        dtype = {"b": "bool", "i": "int32", "u": "int32"}.get(values.dtype.kind, "float32")
        return cls(values.shape[1:], dtype)


ExtraTypes = Mapping[str, ExtraType]


class Extras(dict[str, Any]):
    """`batch.extras`, which holds only what the method has asked for."""

    def __missing__(self, name: str) -> Any:
        raise InputError(
            f"a method reads batch.extras[{name!r}] without asking for it; "
            f"add `extras = ({name!r},)` to its class"
        )


jax.tree_util.register_pytree_node(
    Extras,
    lambda extras: ([extras[name] for name in sorted(extras)], tuple(sorted(extras))),
    lambda names, values: Extras(zip(names, values, strict=True)),
)


def check_extra(values: np.ndarray, name: str, real: np.ndarray) -> np.ndarray:
    """Returns `values` if they have a row for each frame, and are finite in the `real` ones."""
    if values.shape[:1] != real.shape or values.dtype.kind not in "fiub" or 0 in values.shape[1:]:
        raise InputError(
            f"{name} must be numbers with a row for each of the {len(real):,} frames, "
            f"not {values.dtype} of shape {list(values.shape)}"
        )
    limit, within = 2**31 if values.dtype.kind in "iu" else 1e15, tuple(range(1, values.ndim))
    low, high = (each.astype(float) for each in (values.min(within), values.max(within)))
    if (bad := real & ~((low > -limit) & (high < limit))).any():
        raise InputError(
            f"{name} has a NaN, infinite or huge value in row {bad.argmax()}; "
            "fill it in, or remove that frame"
        )
    return values.astype(np.float32) if values.dtype == np.float64 else values


def require_extras(
    method: str, needed: Iterable[str], offered: Collection[str], where: str, advice: str
) -> None:
    """`advice` may hold `{name}`."""
    for name in needed:
        if name not in offered:
            has = ", ".join(sorted(offered)) or "none"
            raise InputError(
                f"{method} needs the extra {name!r} for every frame, and {where} has {has}; "
                + advice.format(name=name)
            )


def require_types(method: str, types: ExtraTypes, extras: Mapping[str, Any], where: str) -> None:
    """Numbers of any kind serve where a method learned on floats."""
    for name, wanted in types.items():
        found = ExtraType.of(extras[name])
        if found.shape != wanted.shape or wanted.dtype not in (found.dtype, "float32"):
            raise InputError(
                f"{method} takes {name} as {wanted.dtype} of shape {list(wanted.shape)} a frame, "
                f"and {where} has {found.dtype} of shape {list(found.shape)}"
            )
