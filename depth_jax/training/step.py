"""The train step and its optimiser, which know nothing of depth."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from depth_jax.data.batches import Batch
from depth_jax.errors import choose
from depth_jax.models import Tensors
from depth_ops import batch_mean

# From all variables, a batch and a key, to the loss and the BatchNorm statistics that changed.
Loss = Callable[[Tensors, Batch, Array], tuple[Array, Tensors]]


class TrainState(NamedTuple):
    step: Array
    trainable: Tensors
    frozen: Tensors  # Running statistics too.
    optimizer: optax.OptState

    @property
    def tensors(self) -> Tensors:
        return self.trainable | self.frozen


def train_step(
    state: TrainState,
    batch: Batch,
    key: Array,
    *,
    loss_of: Loss,
    optimizer: optax.GradientTransformation,
    accumulate: int = 1,
) -> tuple[TrainState, Array]:
    """One update and its loss. The batch is taken in `accumulate` parts, each with its own BatchNorm statistics."""

    def differentiate(frozen: Tensors, batch: Batch, key: Array) -> tuple[Tensors, tuple[Array, Tensors]]:
        (loss, stats), gradients = jax.value_and_grad(lambda p: loss_of(p | frozen, batch, key), has_aux=True)(
            state.trainable
        )
        return frozen | stats, (loss, gradients)

    if accumulate == 1:
        frozen, (loss, gradients) = differentiate(state.frozen, batch, key)
    else:

        def add_part(carry: tuple, part: tuple[Batch, Array]) -> tuple[tuple, None]:
            frozen, result = differentiate(carry[0], *part)
            return (frozen, optax.tree.add_scale(carry[1], 1 / accumulate, result)), None

        # Parts interleave, so that each is spread over every device.
        parts = jax.tree.map(lambda x: x.reshape(-1, accumulate, *x.shape[1:]).swapaxes(0, 1), batch)
        start = state.frozen, (jnp.zeros(()), optax.tree.zeros_like(state.trainable))
        (frozen, (loss, gradients)), _ = jax.lax.scan(add_part, start, (parts, jax.random.split(key, accumulate)))

    # Under `jit` this does nothing. Under a `pmap` axis named "batch", each device holds a share of the gradient.
    updates, optimizer_state = optimizer.update(batch_mean(gradients), state.optimizer, state.trainable)
    return TrainState(state.step + 1, optax.apply_updates(state.trainable, updates), frozen, optimizer_state), loss


def make_schedule(config: ConfigDict, steps: int) -> optax.Schedule:
    """The rate by step. Both forms stretch to fit `steps`, so a shortened run passes through every phase."""
    rate, warmup = config.learning_rate, min(config.warmup_steps, steps // 2)
    schedules = {
        "cosine": optax.warmup_cosine_decay_schedule(0.0, rate, warmup, steps),
        "staircase": lambda step: rate * 0.2 ** (step * config.stages // steps),
    }
    return choose("optimizer.schedule", config.schedule, schedules)


def make_optimizer(config: ConfigDict, steps: int) -> optax.GradientTransformation:
    """An optimiser of flat parameters, in which the encoder learns at `encoder_rate` times the rate."""

    def matrices(params: Tensors) -> dict[str, bool]:
        return {name: x.ndim > 1 for name, x in params.items()}

    def encoder(params: Tensors) -> dict[str, bool]:
        return {name: name.startswith("params/encoder/") for name in params}

    rate, decay, momentum = make_schedule(config, steps), config.weight_decay, config.momentum
    optimizers = {
        "sgd": optax.chain(optax.add_decayed_weights(decay), optax.sgd(rate, momentum)),  # Decay as in PyTorch.
        "adamw": optax.adamw(rate, momentum, weight_decay=decay, mask=matrices),
    }
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        choose("optimizer.name", config.name, optimizers),
        optax.masked(optax.scale(config.encoder_rate), encoder),
    )
