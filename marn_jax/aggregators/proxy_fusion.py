"""ProxyFusion (Jawade et al. 2024)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from marn_jax.aggregators.contract import (
    AggregatorModule,
    Pooled,
    Recipe,
    identity_init,
    softmax_over_frames,
    uniform_weights,
    unit,
    weighted_sum,
)
from marn_jax.errors import InputError
from marn_jax.features.templates import TemplateBatch

_PROXY_LOSS_WEIGHT, _THRESHOLD, _PULL, _PUSH = 0.01, 0.1, 5.0, 40.0


class ProxyFusion(AggregatorModule):
    """The proxies p_j that are most relevant to a template choose the experts that pool it.

        relevance_j = sum_t cos(W f_t, W p_j)
        c_j = MLP_j([mean f; variance f; p_j])                     for the best `selected`
        s_j = sum_t softmax_t(c_j . f_t) u_t,  r = [s_j ...]

    Videos use the paper's probe proxies, and stills its gallery proxies.
    """

    experts: int = 11
    selected: int = 4
    dropout: float = 0.7  # The paper says 0.5.
    # What their code has beyond the paper: a bias in W, a last LeakyReLU in each expert, and a
    # D x D layer on probe frames before the attention.
    authors_layers: bool = True

    recipe = Recipe(loss="contrastive")
    takes_chunks = True

    @nn.compact
    def __call__(self, batch: TemplateBatch) -> Pooled:
        if not self.selected <= self.experts > 1:
            raise InputError("model.experts must be at least 2, and at least model.selected")
        frames, size = batch.features, batch.features.shape[-1]
        init = nn.initializers.normal((2 / self.experts) ** 0.5)
        proxies = self.param("proxies", init, (2, self.experts, size))[int(batch.is_video)]
        init = nn.initializers.variance_scaling(2, "fan_out", "normal")
        reduce = nn.Dense(self.experts - 1, self.authors_layers, kernel_init=init, name="relevance")
        directions = unit(reduce(proxies))
        relevance = batch.total(unit(reduce(frames)) * batch.mask[..., None]) @ directions.T
        chosen = jax.lax.top_k(relevance, self.selected)[1]  # [B, selected]

        uniform = uniform_weights(batch)
        mean = weighted_sum(uniform, frames, batch)
        variance = weighted_sum(uniform, (frames - mean[:, None]) ** 2, batch)
        centres = self._experts(jnp.concatenate([mean, variance], axis=-1), proxies, batch.training)
        centres = jnp.take_along_axis(centres, chosen[..., None], axis=1)
        keys = frames
        if self.authors_layers and batch.is_video:
            # Their layer's bias would add the same to every frame, and cancel in the softmax.
            keys = nn.Dense(size, False, kernel_init=identity_init, name="probe")(frames)
        weights = softmax_over_frames(jnp.einsum("btd,bkd->btk", keys, centres), batch)
        vectors = batch.combine("sum", jnp.einsum("btk,btd->bkd", weights, unit(frames)))
        penalty = _PROXY_LOSS_WEIGHT * _proxy_loss(directions)
        return Pooled(vectors.reshape(len(vectors), -1), weights.mean(axis=-1), penalty)

    def _experts(self, statistics: Array, proxies: Array, training: bool) -> Array:
        """Each expert's MLP (3D, 2D, 2D, D) on `[mean; variance; its proxy]`: `[B, experts, D]`."""
        size, rows = proxies.shape[-1], (self.experts, len(statistics))
        x = jnp.concatenate(
            [
                jnp.broadcast_to(statistics, (*rows, 2 * size)),
                jnp.broadcast_to(proxies[:, None], (*rows, size)),
            ],
            axis=-1,
        )
        for layer, width in enumerate((2 * size, 2 * size, size)):
            shape = (self.experts, x.shape[-1], width)
            kernel = self.param(f"kernel{layer}", nn.initializers.normal(0.001), shape)
            bias = self.param(f"bias{layer}", nn.initializers.zeros, (self.experts, 1, width))
            x = x @ kernel + bias
            if layer < 2 or self.authors_layers:
                x = nn.leaky_relu(x)
            x = nn.Dropout(self.dropout, deterministic=not training)(x)
        return x.swapaxes(0, 1)


def _proxy_loss(directions: Array) -> Array:
    """Pulls each of `[n, n - 1]` unit proxies to its corner of a simplex, and from the others."""
    count = len(directions)
    # The rows of Helmert's matrix but the first span the plane in which the corners lie.
    steps, places = np.arange(1, count)[:, None], np.arange(count)
    helmert = ((places < steps) - steps * (places == steps)) / np.sqrt(steps * (steps + 1))
    excess = unit(jnp.asarray(helmert.T, directions.dtype)) @ directions.T - _THRESHOLD
    pull = nn.softplus(-_PULL * jnp.diag(excess)) / _PULL
    push = nn.logsumexp(jnp.where(np.eye(count), 0, _PUSH * excess), axis=1) / _PUSH
    return jnp.sum(pull + push)
