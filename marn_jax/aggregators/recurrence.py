"""Many independent LSTMs, in one or both directions, as one scan over time."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from marn_jax.devices import on_accelerator
from marn_jax.features.templates import TemplateBatch

State = tuple[Array, Array]  # Hidden and cell, each `[dirs, count, B, hidden]`.


Step = tuple[Array, Array]  # The projected input, and whether the state carries on.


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
        directions, (rows, length) = 1 + self.bidirectional, batch.mask.shape
        block = _steps_a_block(rows, length)
        # Blocks that hold only padding are skipped, unless they are single steps.
        used = batch.mask.reshape(rows, -1, block).any(axis=(0, 2)) if 1 < block < length else None

        def in_blocks(sequence: Array) -> Array:
            return sequence.reshape(-1, block, *sequence.shape[1:])

        def backward(sequence: Array) -> Array:
            unused = 0 if used is None else block * jnp.sum(~used)
            return jnp.roll(sequence[::-1], -unused, axis=0)

        carries = ~jnp.stack([batch.starts.T, backward(batch.ends.T)][:directions], axis=1)
        sequence = inputs.swapaxes(0, 1)[:, None]  # [T, 1 or count, B, width]
        for layer in range(self.layers):
            shape = (directions, self.count, sequence.shape[-1] + self.hidden, 4 * self.hidden)
            kernel = self.param(
                f"kernel{layer}", nn.initializers.lecun_normal(batch_axis=(0, 1)), shape
            )
            bias = self.param(f"bias{layer}", nn.initializers.zeros, (*shape[:2], 1, shape[3]))
            both_ways = jnp.stack([sequence, backward(sequence)][:directions], axis=1)
            blocks = (in_blocks(both_ways), in_blocks(carries), used)
            zeros = jnp.zeros((directions, 2, self.count, rows, self.hidden), inputs.dtype)
            states = batch.relay(partial(_scan, kernel, bias, blocks), zeros)
            sequence = jnp.concatenate([states[:, 0], backward(states[:, -1])][:directions], -1)
        return sequence.transpose(2, 0, 1, 3)


def _steps_a_block(rows: int, length: int) -> int:
    """How many steps' inputs are projected in one product.

    An accelerator takes all. A CPU wants a few hundred rows, which stay in its cache.
    """
    if on_accelerator():
        return length
    return 1 if rows >= 64 else math.gcd(length, 16 if rows >= 8 else 64)


def _scan(
    kernel: Array, bias: Array, blocks: tuple[Array, Array, Array | None], start: Array
) -> tuple[Array, Array]:
    """The last hidden and cell state, and every hidden state, `[T, dirs, count, B, hidden]`.

    The gates are in PyTorch's order: input, forget, cell, output.
    """
    of_input, of_hidden = jnp.split(kernel, [kernel.shape[2] - start.shape[-1]], axis=2)

    def step(held: tuple[State, Step], following: Step) -> tuple[tuple[State, Step], Array]:
        state, (projected, carry) = held
        hidden, cell = (part * carry[:, None, :, None] for part in state)
        i, f, g, o = jnp.split(projected + _product(hidden, of_hidden), 4, axis=-1)
        cell = nn.sigmoid(f) * cell + nn.sigmoid(i) * jnp.tanh(g)
        hidden = nn.sigmoid(o) * jnp.tanh(cell)
        return ((hidden, cell), following), hidden

    def run(state: State, inputs: Array, carries: Array) -> tuple[State, Array]:
        steps, _, _, rows, width = inputs.shape
        flat = jnp.moveaxis(inputs, 0, 2).reshape(*inputs.shape[1:3], steps * rows, width)
        flat = jnp.broadcast_to(flat, (*kernel.shape[:2], *flat.shape[2:]))
        projected = (_product(flat, of_input) + bias).reshape(*kernel.shape[:2], steps, rows, -1)
        projected = jnp.moveaxis(projected, 2, 0)
        # Each step is handed its input by the one before: XLA's CPU code for the gates is ten
        # times slower if it also has to slice.
        following = (jnp.roll(projected, -1, axis=0), jnp.roll(carries, -1, axis=0))
        (state, _), outputs = lax.scan(step, (state, (projected[0], carries[0])), following)
        return state, outputs

    def skip(state: State, inputs: Array, _: Array) -> tuple[State, Array]:
        return state, jnp.zeros((len(inputs), *state[0].shape), inputs.dtype)

    def block(state: State, now: tuple[Array, Array, Array | None]) -> tuple[State, Array]:
        *given, used = now
        return run(state, *given) if used is None else lax.cond(used, run, skip, state, *given)

    last, states = lax.scan(block, (start[:, 0], start[:, 1]), blocks)
    return jnp.stack(last, axis=1), states.reshape(-1, *states.shape[2:])


@jax.custom_vjp
def _product(rows: Array, kernel: Array) -> Array:
    return rows @ kernel


def _product_gradients(given: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    rows, kernel = given
    # XLA's CPU product is a third slower if it has to transpose its left side as it goes.
    turned = rows.mT if on_accelerator() else lax.optimization_barrier(rows.mT)
    return gradient @ kernel.mT, turned @ gradient


_product.defvjp(lambda rows, kernel: (rows @ kernel, (rows, kernel)), _product_gradients)
