"""The train step: a pure function that knows nothing of depth."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from depth_jax.data.batches import Batch
from depth_jax.weights import Tensors
from depth_ops import batch_mean

# From all variables, a batch and a key, to the loss and the BatchNorm statistics that changed.
Objective = Callable[[Tensors, Batch, Array], tuple[Array, Tensors]]


class TrainState(NamedTuple):
    step: Array
    learnt: Tensors  # What the optimiser moves.
    held: Tensors  # Frozen parameters and BatchNorm statistics.
    optimizer: optax.OptState

    @property
    def tensors(self) -> Tensors:
        return self.learnt | self.held


def train_step(
    state: TrainState,
    batch: Batch,
    key: Array,
    *,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    accumulate: int = 1,
) -> tuple[TrainState, Array]:
    """One update and its loss. The batch is taken in `accumulate` parts, each with its own BatchNorm statistics."""

    def differentiate(held: Tensors, batch: Batch, key: Array) -> tuple[Tensors, tuple[Array, Tensors]]:
        (loss, stats), gradients = jax.value_and_grad(lambda p: objective(p | held, batch, key), has_aux=True)(
            state.learnt
        )
        return held | stats, (loss, gradients)

    if accumulate == 1:
        held, (loss, gradients) = differentiate(state.held, batch, key)
    else:

        def add_part(carry: tuple, part: tuple[Batch, Array]) -> tuple[tuple, None]:
            held, result = differentiate(carry[0], *part)
            return (held, optax.tree.add_scale(carry[1], 1 / accumulate, result)), None

        # Parts interleave, so that each is spread over every device.
        parts = jax.tree.map(lambda x: x.reshape(-1, accumulate, *x.shape[1:]).swapaxes(0, 1), batch)
        start = state.held, (jnp.zeros(()), optax.tree.zeros_like(state.learnt))
        (held, (loss, gradients)), _ = jax.lax.scan(add_part, start, (parts, jax.random.split(key, accumulate)))

    # Under `jit` this does nothing. Under a `pmap` axis named "batch", each device holds a share of the gradient.
    updates, optimizer_state = optimizer.update(batch_mean(gradients), state.optimizer, state.learnt)
    return TrainState(state.step + 1, optax.apply_updates(state.learnt, updates), held, optimizer_state), loss
