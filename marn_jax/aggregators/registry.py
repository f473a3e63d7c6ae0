"""Every aggregator by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_type_hints

from marn_jax.aggregators.attentive_pool import AttentivePool
from marn_jax.aggregators.avg_pool import (
    AvgPool,
    AvgPoolMedia,
    AvgPoolRaw,
    MajorityVote,
    ProjectedMean,
)
from marn_jax.aggregators.contract import AggregatorModule
from marn_jax.aggregators.lstm import BiLstm, Lstm, OneLayerLstm
from marn_jax.aggregators.marn import Marn
from marn_jax.aggregators.marn_plus import MarnPlus
from marn_jax.aggregators.multicolumn import Multicolumn
from marn_jax.aggregators.nan import Nan
from marn_jax.aggregators.proxy_fusion import ProxyFusion
from marn_jax.aggregators.quality_pool import QualityPool
from marn_jax.errors import InputError, require_choice
from marn_jax.fields import convert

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
    "marn": Marn,
    "marn_plus": MarnPlus,
}
BUILT_IN = frozenset(AGGREGATORS)


def register_aggregator(name: str, module: type[AggregatorModule]) -> None:
    """Adds your own method, for instance from a config file."""
    if name in BUILT_IN or not name.isidentifier():
        raise InputError(f"cannot register {name!r}; choose a new name of letters, digits and _")
    AGGREGATORS[name] = module


def option_types(name: str) -> dict[str, Any]:
    """The `model` fields that a method has, and their types."""
    require_choice("model.name", name, AGGREGATORS)
    module = AGGREGATORS[name]
    own = [f.name for f in dataclasses.fields(module) if f.name not in ("name", "parent")]
    hints = get_type_hints(module)
    return {field: hints[field] for field in own}


def build_module(name: str, options: Mapping[str, Any]) -> AggregatorModule:
    """The named method, with those of `options` that it has."""
    values = {
        field: convert(options[field], kind, f"model.{field}")
        for field, kind in option_types(name).items()
        if field in options
    }
    for field, value in values.items():
        if name in BUILT_IN and type(value) is int and value < 1:
            raise InputError(f"model.{field} must be at least 1, not {value}")
    return AGGREGATORS[name](**values)


def options_of(name: str, module: AggregatorModule) -> dict[str, Any]:
    return {field: getattr(module, field) for field in option_types(name)}
