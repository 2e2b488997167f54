"""Learning-rate schedules and optimisers."""

import optax
from ml_collections import ConfigDict

from depth_jax.errors import choose
from depth_jax.weights import Tensors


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

    directions = {
        # As in PyTorch, SGD's decay joins every gradient before the momentum.
        "sgd": [optax.add_decayed_weights(config.weight_decay), optax.trace(config.momentum)],
        "adamw": [optax.scale_by_adam(b1=config.momentum), optax.add_decayed_weights(config.weight_decay, matrices)],
    }
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        *choose("optimizer.name", config.name, directions),
        optax.masked(optax.scale(config.encoder_rate), encoder),
        optax.scale_by_learning_rate(make_schedule(config, steps)),
    )
