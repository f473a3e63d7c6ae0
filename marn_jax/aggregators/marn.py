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
from marn_jax.aggregators.marn_sizes import lstm_sizes, mode_size
from marn_jax.aggregators.recurrence import ParallelLstms
from marn_jax.features.templates import TemplateBatch


class Marn(AggregatorModule):
    """Each of K modes weighs its own D/K components of every frame, by the frame's context.

        h^k_t = LSTM^k(f_1 ... f_N)_t                              (5)
        q^k_t = H(h^k_t),  f^k_t = H(f_t)
        w^k_tj = exp(q^k_tj) / sum_i exp(q^k_ij)                   g in (4), for each component j
        r^k = sum_t f^k_t * w^k_t,  r = [r^1 ... r^K]              (6)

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
        f = unit(batch.features)  # [B, T, D]
        rows, length, size = f.shape
        by_mode = (rows, length, self.modes, mode_size(size, self.modes))  # [B, T, K, D/K]
        init = identity_init if self.start == "average" else nn.initializers.lecun_normal()

        f_k = projection(size, init)(f).reshape(by_mode)
        # Stills are averaged (section 5.6).
        q_k = self._attention(f, batch).reshape(by_mode) if batch.is_video else jnp.zeros_like(f_k)
        w_k = softmax_over_frames(q_k, batch)
        r_k = batch.total(f_k * w_k)
        r = (unit(r_k) if self.normalize == "modes" else r_k).reshape(rows, size)
        return Pooled(unit(r) if self.normalize == "output" else r, w_k.mean(axis=(2, 3)))

    def _attention(self, f: Array, batch: TemplateBatch) -> Array:
        size = f.shape[-1]
        count, hidden, layers = lstm_sizes(
            size, self.modes, self.layout, self.hidden, self.match_modes
        )
        lstms = ParallelLstms(count, hidden, layers, bidirectional=True, name="lstm")
        h_k = lstms(f * size**0.5, batch)  # On inputs of unit variance.
        random = nn.initializers.lecun_normal(batch_axis=0)
        init = nn.initializers.zeros if self.start == "average" else random
        # A bias would add the same to every frame, and cancel in the softmax.
        head = self.param("head", init, (count, 2 * hidden, size // count))
        return jnp.einsum("btkh,khd->btkd", h_k, head)
