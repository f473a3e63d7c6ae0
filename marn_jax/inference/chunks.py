"""Exact pooling of a template of any length, one chunk of frames on the device at a time.

A method is run on the chunks several times over. Each round settles one exchange between
chunks (a sum, a maximum, or a recurrent state), given the exchanges before it, and the compiler
drops all work that the round does not need. So a method is written once, for whole templates.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from marn_jax.aggregators.calling import apply_module
from marn_jax.aggregators.contract import AggregatorModule, Pooled
from marn_jax.features.extras import ExtraTypes
from marn_jax.features.templates import Template, TemplateBatch, batch_type, pad_templates


@dataclass(frozen=True)
class _Chunk(TemplateBatch):
    """Notes what this chunk gives to each exchange, and hands back what is `known` of it."""

    known: list[Any] | None = None
    given: list[tuple[str, Any]] = field(default_factory=list)

    def combine(self, how: str, partial: Any) -> Any:
        result = self._known_or(partial)
        self.given.append((how, partial))
        return result

    def relay(self, scan: Callable[[Any], tuple[Any, Any]], start: Any) -> Any:
        state, outputs = scan(self._known_or(start))
        self.given.append(("relay", state))
        return outputs

    def _known_or(self, default: Any) -> Any:
        return default if self.known is None else self.known[len(self.given)]


def pool_in_chunks(
    module: AggregatorModule,
    variables: Any,
    template: Template,
    size: int,
    dimension: int,
    extras: ExtraTypes | None = None,
) -> Pooled:
    """The result for a batch of this one template, read `size` frames at a time."""
    count, dtype = -(-len(template) // size), batch_type([template])

    def read(chunk: int) -> TemplateBatch:
        return pad_templates(
            [template], (1, size, dimension), template.is_video, chunk * size, dtype, extras
        )

    def run(chunk: int, exchange: int | None) -> Any:
        return jax.device_get(_round(module, exchange, variables, read(chunk), known[chunk]))

    kinds, blanks = _exchanges(module, variables, read(0))
    known = [list(blanks) for _ in range(count)]
    for exchange, how in enumerate(kinds):
        if how != "relay":
            partials = (run(chunk, exchange) for chunk in range(count))
            whole = reduce({"sum": np.add, "max": np.maximum}[how], partials)
            for own in known:
                own[exchange] = whole
            continue
        for own in known:
            own[exchange] = blanks[exchange].copy()
        for direction in range(len(blanks[exchange])):
            order = range(count)[:: -1 if direction else 1]
            for chunk, following in pairwise(order):
                known[following][exchange][direction] = run(chunk, exchange)[direction]
    results = [run(chunk, None) for chunk in range(count)]
    if results[0].attention is None:
        return results[0]
    return results[0]._replace(attention=np.hstack([result.attention for result in results]))


def _exchanges(
    module: AggregatorModule, variables: Any, batch: TemplateBatch
) -> tuple[list[str], list[np.ndarray]]:
    """The kind of each exchange that the method makes, and zeros of its shape."""
    kinds: list[str] = []

    def trace(variables: Any, batch: TemplateBatch) -> list[Any]:
        chunk = _Chunk(**vars(batch))
        apply_module(module, variables, chunk)
        kinds.extend(how for how, _ in chunk.given)
        return [value for _, value in chunk.given]

    shapes = jax.eval_shape(trace, variables, batch)
    return kinds, [np.zeros(shape.shape, shape.dtype) for shape in shapes]


@partial(jax.jit, static_argnums=(0, 1))
def _round(
    module: AggregatorModule,
    exchange: int | None,
    variables: Any,
    batch: TemplateBatch,
    known: list[Any],
) -> Any:
    chunk = _Chunk(**vars(batch), known=known)
    pooled = apply_module(module, variables, chunk)
    return pooled if exchange is None else chunk.given[exchange][1]
