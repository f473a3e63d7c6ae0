"""Every aggregator by name."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn

from marn_jax.aggregators.attentive_pool import AttentivePool
from marn_jax.aggregators.avg_pool import (
    AvgPool,
    AvgPoolMedia,
    AvgPoolRaw,
    MajorityVote,
    ProjectedMean,
)
from marn_jax.aggregators.caface import Caface
from marn_jax.aggregators.cfan import Cfan
from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.lstm import BiLstm, Lstm, OneLayerLstm
from marn_jax.aggregators.marn import Marn
from marn_jax.aggregators.marn_plus import MarnPlus
from marn_jax.aggregators.multicolumn import Multicolumn
from marn_jax.aggregators.nan import Nan
from marn_jax.aggregators.pfe import Pfe
from marn_jax.aggregators.proxy_fusion import ProxyFusion
from marn_jax.aggregators.quality_pool import QualityPool
from marn_jax.errors import InputError, require_new_name, require_registered
from marn_jax.options import build_options, option_types

AGGREGATORS: dict[str, type[AggregatorModule]] = {
    "avg_pool": AvgPool,
    "avg_pool_raw": AvgPoolRaw,
    "avg_pool_media": AvgPoolMedia,
    "projected_mean": ProjectedMean,
    "majority_vote": MajorityVote,
    "lstm": Lstm,
    "lstm1": OneLayerLstm,
    "bilstm": BiLstm,
    "quality_pool": QualityPool,
    "attentive_pool": AttentivePool,
    "nan": Nan,
    "multicolumn": Multicolumn,
    "proxy_fusion": ProxyFusion,
    "cfan": Cfan,
    "pfe": Pfe,
    "caface": Caface,
    "marn": Marn,
    "marn_plus": MarnPlus,
}
BUILT_IN = frozenset(AGGREGATORS)
SOURCES: dict[str, bytes] = {}  # The file of each user's method, as it was when it was registered.


def register_aggregator(name: str, module: type[nn.Module]) -> None:
    """Adds your own method, for instance from a config file."""
    require_new_name(name, BUILT_IN)
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        raise InputError(f"{name} must be a class derived from flax.linen.Module, not {module!r}")
    file = Path(getattr(sys.modules.get(module.__module__), "__file__", None) or "")
    SOURCES[name] = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    if not issubclass(module, AggregatorModule):
        own = {"__module__": module.__module__, "__qualname__": module.__qualname__}
        module = type(module.__name__, (module, AggregatorModule), own)
    if isinstance(module.extras, str):  # type: ignore[attr-defined]
        raise InputError(f"the extras of {name} must be a tuple of names; add a comma")
    for method, arguments in (("score", ("first", "second")), ("fit", ("batch",))):
        try:
            if callable(own_method := getattr(module, method)):
                inspect.signature(own_method).bind("self", *arguments)
        except TypeError as error:
            raise InputError(
                f"{module.__name__}.{method} must take (self, {', '.join(arguments)}); "
                "rename it if it is only a helper"
            ) from error
    AGGREGATORS[name] = module  # type: ignore[assignment]


def model_fields(name: str) -> dict[str, Any]:
    """The `model` fields that a method has, and their types."""
    require_registered("model.name", name, AGGREGATORS)
    return option_types(AGGREGATORS[name])


def build_module(name: str, options: Mapping[str, Any]) -> AggregatorModule:
    """The named method, with those of `options` that it has."""
    model_fields(name)
    values = build_options(AGGREGATORS[name], options, "model.")
    for field, value in values.items() if name in BUILT_IN else ():
        if type(value) is int and value < 1:
            raise InputError(f"model.{field} must be at least 1, not {value}")
        if field == "dropout" and not 0 <= value < 1:
            raise InputError(f"model.dropout must be from 0 to under 1, not {value}")
    return AGGREGATORS[name](**values)
