"""A node of an ONNX graph, and what its operators have in common.

An operator takes its node and then its inputs, and gives a tensor or a tuple of them. Those that
graphs apply to constants and shapes keep NumPy inputs in NumPy, so that they stay known while
tracing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from marn_jax.errors import InputError

Tensor = Any  # A NumPy constant or a traced JAX array.
Operator = Callable[..., Any]


@dataclass
class Node:
    operator: str
    inputs: list[str]  # An empty name is an optional input that was left out.
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 18
    precision: str = "float32"

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def require(self, supported: object, what: str) -> None:
        if not supported:
            raise InputError(f"the ONNX operator {self.operator} is not supported with {what}")

    def known(self, name: str, given: Tensor = None, default: Any = None) -> Any:
        """A setting as Python values. Older opsets give it as an attribute, newer ones as input."""
        self.require(not isinstance(given, jax.Array), f"{name} computed from the image")
        return self.get(name, default) if given is None else given.tolist()


@dataclass
class Subgraph:
    """A model's graph, or a branch of an If."""

    nodes: list[Node]
    constants: dict[str, np.ndarray]
    outputs: list[str]

    def free_names(self) -> list[str]:
        """What it reads but does not define."""
        read = {name for node in self.nodes for name in node.inputs} | set(self.outputs)
        defined = {name for node in self.nodes for name in node.outputs} | self.constants.keys()
        return sorted(read - defined - {""})


def library(*tensors: Tensor) -> Any:
    return jnp if any(isinstance(tensor, jax.Array) for tensor in tensors) else np


def is_float(tensor: Tensor) -> bool:
    return jnp.issubdtype(tensor.dtype, jnp.floating)


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor of that rank."""
    return values.reshape(-1, *[1] * (rank - 1 - axis % rank))
