"""Many independent LSTMs, in one or both directions, as one scan over time."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from marn_jax.features.templates import TemplateBatch
from marn_jax.kernels.lstm import State, fastest_scan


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
        scan = fastest_scan(plain_scan, lstm_cell, batch.mask)
        carries = ~jnp.stack([batch.starts.T, batch.ends.T[::-1]][:directions], axis=1)
        start = jnp.zeros((directions, 2, self.count, len(inputs), self.hidden))
        x = inputs.swapaxes(0, 1)[:, None]  # [T, 1 or count, B, width]
        for layer in range(self.layers):
            shape = (directions, self.count, x.shape[-1] + self.hidden, 4 * self.hidden)
            init = nn.initializers.lecun_normal(batch_axis=(0, 1))
            kernel = self.param(f"kernel{layer}", init, shape)
            bias = self.param(f"bias{layer}", nn.initializers.zeros, (*shape[:2], 1, shape[3]))
            both_ways = jnp.stack([x, x[::-1]][:directions], axis=1)
            h = batch.relay(partial(scan, kernel, bias, both_ways, carries), start)
            x = jnp.concatenate([h[:, 0], h[::-1, -1]][:directions], axis=-1).astype(inputs.dtype)
        return x.transpose(2, 0, 1, 3)


def lstm_cell(gates: Array, cell: Array) -> State:
    """`C_t = f C_{t-1} + i g` and `h_t = o tanh(C_t)`, with the gates in PyTorch's order."""
    i, f, g, o = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * jnp.tanh(g)
    return nn.sigmoid(o) * jnp.tanh(cell), cell


def plain_scan(
    kernel: Array, bias: Array, inputs: Array, carries: Array, start: Array
) -> tuple[Array, Array]:
    """One layer: the last state, and every `h_t`, `[T, directions, count, B, hidden]`.

    `inputs` is `[T, directions, 1 or count, B, width]`, and `carries`, `[T, directions, B]`, is
    false where a video begins. A state is `[directions, 2, count, B, hidden]`, in float32.
    """
    of_input, of_hidden = jnp.split(kernel, [inputs.shape[-1]], axis=2)

    def step(state: State, now: tuple[Array, Array]) -> tuple[State, Array]:
        x, carry = now
        hidden, cell = (part * carry[:, None, :, None] for part in state)
        gates = x @ of_input + hidden.astype(kernel.dtype) @ of_hidden + bias
        hidden, cell = lstm_cell(gates, cell)
        return (hidden, cell), hidden

    last, outputs = lax.scan(step, (start[:, 0], start[:, 1]), (inputs, carries))
    return jnp.stack(last, axis=1), outputs
