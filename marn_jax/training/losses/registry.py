"""Every loss by name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from marn_jax.errors import InputError, require_choice, require_new_name, require_registered
from marn_jax.options import build_options, option_types
from marn_jax.training.losses import margins, pairs
from marn_jax.training.losses.classification import Classification
from marn_jax.training.losses.contract import LossBatch, LossModule

LOSSES: dict[str, type[LossModule]] = {
    "triplet": pairs.Triplet,
    "contrastive": pairs.Contrastive,
    "genuine_score": pairs.GenuineScore,
    "reference": pairs.Reference,
    "classification": Classification,
    "softmax": margins.Softmax,
    "centre": margins.Centre,
    "a_softmax": margins.ASoftmax,
    "cosface": margins.CosFace,
    "arcface": margins.ArcFace,
    "adaface": margins.AdaFace,
}
BUILT_IN_LOSSES = frozenset(LOSSES)


def register_loss(name: str, loss: type[nn.Module] | Callable[..., Any]) -> None:
    """Adds a function of a `LossBatch` or, if it has parameters, a Flax module of one.

    The module's fields, or the function's further arguments, become `train.loss_options`.
    """
    require_new_name(name, BUILT_IN_LOSSES)
    # A function stands in a class's namespace, so that its code is hashed with the class.
    namespace: dict[str, Any] = {"__module__": getattr(loss, "__module__", __name__)}
    if isinstance(loss, type) and issubclass(loss, nn.Module):
        bases: tuple[type, ...] = (loss,) if issubclass(loss, LossModule) else (loss, LossModule)
    elif callable(loss) and not isinstance(loss, type | nn.Module):
        bases, namespace = (_FunctionLoss,), namespace | _fields_of(name, loss)
    else:
        raise InputError(f"{name} must be a function or a class derived from flax.linen.Module")
    LOSSES[name] = type(name, bases, namespace | {"uses_references": True})


def build_loss(name: str, options: Mapping[str, Any], section: str = "train") -> LossModule:
    require_registered(f"{section}.loss", name, LOSSES)
    prefix, known = f"{section}.loss_options.", option_types(LOSSES[name])
    for option in options:
        if not known:
            raise InputError(f"the {name} loss has no options; drop {prefix}{option}")
        require_choice(f"option of the {name} loss", prefix + option, [prefix + k for k in known])
    return LOSSES[name](**build_options(LOSSES[name], options, prefix))


class _FunctionLoss(LossModule):
    def __call__(self, batch: LossBatch) -> Any:
        options = {name: getattr(self, name) for name in option_types(type(self))}
        return self.functions[0](batch, **options)


def _fields_of(name: str, function: Callable[..., Any]) -> dict[str, Any]:
    _, *options = inspect.signature(function).parameters.values()
    if any(option.default is option.empty for option in options):
        raise InputError(f"the loss {name} takes a LossBatch; give its other arguments defaults")
    fields = {option.name: option.default for option in options}
    return fields | {"__annotations__": dict.fromkeys(fields, Any), "functions": (function,)}
