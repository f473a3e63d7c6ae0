"""Many independent LSTMs, in one or both directions, as one scan over time."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from marn_jax.features.templates import TemplateBatch


class ParallelLstms(nn.Module):
    """`count` separate stacks of LSTM layers that read the same input (MARN, equation 5).

    Takes `[B, T, D]` and gives `[B, T, count, directions * hidden]`. The state restarts at each
    video of a template, so padding never reaches a real frame's output.
    """

    count: int
    hidden: int
    layers: int
    bidirectional: bool

    @nn.compact
    def __call__(self, inputs: Array, batch: TemplateBatch) -> Array:
        directions = 1 + self.bidirectional
        carries = ~jnp.stack(
            [batch.starts.T, batch.ends.T[::-1]][:directions], axis=1
        )  # [T, dirs, B]
        sequence = inputs.swapaxes(0, 1)[:, None]  # [T, 1 or count, B, width]
        for layer in range(self.layers):
            shape = (directions, self.count, sequence.shape[-1] + self.hidden, 4 * self.hidden)
            kernel = self.param(
                f"kernel{layer}", nn.initializers.lecun_normal(batch_axis=(0, 1)), shape
            )
            bias = self.param(f"bias{layer}", nn.initializers.zeros, (*shape[:2], 1, shape[3]))
            both_ways = jnp.stack([sequence, sequence[::-1]][:directions], axis=1)
            zeros = jnp.zeros((directions, 2, self.count, len(inputs), self.hidden), inputs.dtype)
            states = batch.relay(partial(_scan, kernel, bias, both_ways, carries), zeros)
            sequence = jnp.concatenate([states[:, 0], states[::-1, -1]][:directions], axis=-1)
        return sequence.transpose(2, 0, 1, 3)


def _scan(
    kernel: Array, bias: Array, inputs: Array, carries: Array, start: Array
) -> tuple[Array, Array]:
    """The last hidden and cell state, and every hidden state, `[T, dirs, count, B, hidden]`.

    The gates are in PyTorch's order: input, forget, cell, output.
    """
    shape = (*kernel.shape[:2], inputs.shape[3])

    def step(
        state: tuple[Array, Array], now: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        x, carry = now
        hidden, cell = (part * carry[:, None, :, None] for part in state)
        joined = jnp.concatenate([jnp.broadcast_to(x, (*shape, x.shape[-1])), hidden], axis=-1)
        i, f, g, o = jnp.split(joined @ kernel + bias, 4, axis=-1)
        cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * jnp.tanh(g)
        hidden = nn.sigmoid(o) * jnp.tanh(cell)
        return (hidden, cell), hidden

    last, states = jax.lax.scan(step, (start[:, 0], start[:, 1]), (inputs, carries))
    return jnp.stack(last, axis=1), states
