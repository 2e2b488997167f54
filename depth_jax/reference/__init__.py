"""The networks and losses in ordinary PyTorch: the oracle for parity, and the peer in benchmarks.

They are written from the papers and share no code with the JAX side. Maps are (batch, channels, height, width).
Layers have the same names on both sides, so that weights and activations can be matched up.
"""

import os
from collections.abc import Mapping
from typing import Any

import torch

from depth_jax.errors import UserError
from depth_jax.reference.bgrid import BGESUNet, BGUNet
from depth_jax.reference.cgn import CGN

__all__ = ["build", "load"]


def build(config: Mapping[str, Any]) -> torch.nn.Module:
    """From RGB in [0, 1] to metres. `config` is the `model` section of a config, as a dict.

    Its "twins", if it has any, make the encoder, the decoder or the upsampler.
    """
    if config["name"] == "bgesunet" and config["guides"]["source"] == "files":
        raise UserError("The PyTorch reference covers the models that give depth from the photo alone.")
    try:
        return {"cgn": CGN, "bgunet": BGUNet, "bgesunet": BGESUNet}[config["name"]]({"twins": {}, **config})
    except KeyError as name:
        raise UserError(f"This needs a PyTorch twin of {name}. Give one as twin= where it is registered.") from None


def load(path: str | os.PathLike[str]) -> torch.nn.Module:
    """The network that `depth-jax export --format torch` wrote, in inference mode."""
    state = torch.load(path, weights_only=True)
    module = build(state._metadata[""]["config"])
    module.load_state_dict(state)
    return module.eval()
