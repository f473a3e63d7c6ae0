"""MARN: the Multi-mode Aggregation Recurrent Network (Gong, Shi and Jain 2019)."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    identity_init,
    projection,
    softmax_over_frames,
    unit,
)
from marn_jax.aggregators.recurrence import ParallelLstms
from marn_jax.errors import InputError
from marn_jax.features.templates import TemplateBatch


class Marn(AggregatorModule):
    """Each of K bi-LSTMs weighs its own D/K components of every frame.

    docs/methods.md explains each reading of the paper that these fields select.
    """

    modes: int = 4  # K
    hidden: int | None = None  # Units a direction; D/4 unless given.
    match_modes: int | None = None  # Resize the LSTMs to the parameter count of this K.
    layout: Literal["parallel", "stack"] = "parallel"
    start: Literal["average", "random"] = "average"
    normalize: Literal["none", "output", "modes"] = "none"

    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        frames = unit(batch.features)  # [B, T, D]
        size = frames.shape[-1]
        if size % self.modes:
            choices = ", ".join(str(k) for k in range(1, min(size, 32) + 1) if size % k == 0)
            raise InputError(
                f"model.modes={self.modes} does not divide the embeddings' {size} values; "
                f"choose from {choices}"
            )
        start = identity_init if self.start == "average" else nn.initializers.lecun_normal()
        projected = projection(size, start)(frames)  # The K vectors f^k, side by side.
        # Stills are averaged (section 5.6).
        logits = self._attend(frames, batch) if batch.is_video else jnp.zeros_like(frames)
        weights = softmax_over_frames(logits, batch)  # w^k, for each component apart.
        vectors = batch.total(weights * projected)  # Equation 6, the K modes joined.
        if self.normalize != "none":
            parts = self.modes if self.normalize == "modes" else 1
            vectors = unit(vectors.reshape(len(vectors), parts, -1)).reshape(vectors.shape)
        return Pooled(vectors, weights.mean(axis=-1))

    def _attend(self, frames: Array, batch: TemplateBatch) -> Array:
        """The K attention vectors q^k of each frame, side by side: `[B, T, D]`."""
        size = frames.shape[-1]
        count, layers = self._stacks(self.modes)
        lstms = ParallelLstms(count, self._hidden(size), layers, bidirectional=True, name="lstm")
        states = lstms(frames * size**0.5, batch)  # Equation 5, on inputs of unit variance.
        start = (
            nn.initializers.zeros
            if self.start == "average"
            else nn.initializers.lecun_normal(batch_axis=0)
        )
        # A bias would add the same to every frame, and cancel in the softmax.
        head = self.param("head", start, (count, states.shape[-1], size // count))
        return jnp.einsum("btkh,khd->btkd", states, head).reshape(frames.shape)

    def _stacks(self, modes: int) -> tuple[int, int]:
        """The paper's "2K layers", as a number of LSTM stacks and their depth."""
        return (modes, 2) if self.layout == "parallel" else (1, 2 * modes)

    def _hidden(self, size: int) -> int:
        def parameters(modes: int, hidden: int) -> int:
            count, layers = self._stacks(modes)
            inputs = size + hidden + 1 + (layers - 1) * (3 * hidden + 1)
            return 8 * count * hidden * inputs + 2 * hidden * size

        hidden = self.hidden or max(size // 4, 1)
        if self.match_modes is None:
            return hidden
        target = parameters(self.match_modes, hidden)
        candidates = range(1, hidden * self.match_modes + 1)
        return min(candidates, key=lambda units: abs(parameters(self.modes, units) - target))
