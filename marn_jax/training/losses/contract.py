"""What a loss takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from marn_jax.errors import InputError

Logged = tuple[Array, dict[str, Array]]  # The loss, and other scalars to log.


@dataclass(frozen=True)
class LossBatch:
    """A step's N pooled templates, on all devices. Each subject has `per_subject` in a row."""

    vectors: Array  # [N, E], as the method gives them.
    labels: Array  # [N]: from 0 to `classes - 1`.
    sources: Array  # [N]; -1 where the subject has no template of that kind.
    is_video: Array  # [N]
    references: Array | None  # [N, D]: the mean direction of each subject's embeddings.
    step: Array  # From 1.
    classes: int
    per_subject: int
    score: Callable[[Array, Array], Array]  # The method's: `[n, E]` and `[m, E]` to `[n, m]`.

    @property
    def mask(self) -> Array:
        """`[N]`: true for real templates."""
        return self.sources >= 0

    @property
    def scores(self) -> Array:
        return self.score(self.vectors, self.vectors)

    @property
    def positives(self) -> Array:
        """`[N, N]`: pairs of one subject. Two templates of one source never form a pair."""
        return self._pairs & (self.labels[:, None] == self.labels)

    @property
    def negatives(self) -> Array:
        return self._pairs & (self.labels[:, None] != self.labels)

    @property
    def _pairs(self) -> Array:
        return self.mask[:, None] & self.mask & (self.sources[:, None] != self.sources)

    def by_subject(self, values: Array) -> Array:
        """`[N, ...]` to `[subjects, per_subject, ...]`."""
        return values.reshape(-1, self.per_subject, *values.shape[1:])


class LossModule(nn.Module):
    """Its dataclass fields are the config's `train.loss_options`."""

    needs_pairs: ClassVar[bool] = False  # Whether a subject must bring two templates.
    uses_references: ClassVar[bool] = False

    def __call__(self, batch: LossBatch) -> Array | Logged:
        raise NotImplementedError


def call_loss(loss: LossModule, batch: LossBatch) -> Logged:
    """Calls a bound loss, which may return its value alone."""
    result = loss(batch)
    value, logged = result if isinstance(result, tuple) else (result, {})
    wanted = f"the loss {type(loss).__name__} must return a scalar, or that and a dict of scalars"
    if not isinstance(logged, dict):
        raise InputError(wanted)
    for name, each in (("value", value), *logged.items()):
        if each is None or jnp.shape(each):
            found = "is None" if each is None else f"has the shape {list(jnp.shape(each))}"
            raise InputError(f"{wanted}; its {name} {found}")
    if taken := logged.keys() & {"step", "loss", "validation"}:
        raise InputError(f"the loss {type(loss).__name__} may not log {min(taken)!r}; rename it")
    return jnp.float32(value), {name: jnp.float32(each) for name, each in logged.items()}


def masked_mean(values: Array, mask: Any) -> Array:
    """Zero where nothing counts."""
    return jnp.sum(jnp.where(mask, values, 0)) / jnp.maximum(jnp.sum(mask), 1)
