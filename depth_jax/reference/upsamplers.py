"""CSR and the five upsamplers that the Cocktail Glass paper compares it with."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from depth_jax.reference.blocks import conv_norm, inverted, named, separable


def csr(xh: Tensor, xv: Tensor, k: int, stretch: str) -> Tensor:
    """Equations 1 to 4: unroll each branch along one axis, stretch it along the other, add, cap, exponentiate."""
    uh = xh.unflatten(1, (-1, k)).permute(0, 1, 3, 4, 2).flatten(3, 4)
    uv = xv.unflatten(1, (-1, k)).permute(0, 1, 3, 2, 4).flatten(2, 3)
    return torch.exp(1 - F.relu(1 - (_stretch(uh, k, 2, stretch) + _stretch(uv, k, 3, stretch))))


def _stretch(u: Tensor, k: int, dim: int, kind: str) -> Tensor:
    if kind == "nearest":
        return u.repeat_interleave(k, dim)
    following = torch.cat([u.narrow(dim, 1, u.shape[dim] - 1), u.narrow(dim, -1, 1)], dim)
    return torch.stack([torch.lerp(u, following, a / k) for a in range(k)], dim + 1).flatten(dim, dim + 1)


def _branch(kind: str, inputs: int, hidden: int, outputs: int) -> nn.Module:
    return conv_norm(inputs, outputs, 3, act=nn.Identity) if kind == "dense3" else inverted(inputs, hidden, outputs)


class CSR(nn.Module):
    def __init__(self, inputs: int, config: Mapping[str, Any]) -> None:
        super().__init__()
        shape = config["branch"], inputs, config["hidden"], 8 * config["features"]
        self.horizontal, self.vertical, self.stretch = _branch(*shape), _branch(*shape), config["stretch"]

    def forward(self, x: Tensor) -> Tensor:
        return csr(self.horizontal(x), self.vertical(x), 8, self.stretch)


class Volume(nn.Conv3d):
    """Convolves a map as a one-channel volume of (height, width, channels), and stacks the results as channels."""

    def __init__(self) -> None:
        super().__init__(1, 8, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)[:, None]).permute(0, 1, 4, 2, 3).flatten(1, 2)


def make_upsampler(inputs: int, config: Mapping[str, Any]) -> nn.Module:
    name, kind, hidden, outputs = (config[key] for key in ("name", "branch", "hidden", "features"))
    layers: dict[str, nn.Module] = {}
    if name == "csr":
        return CSR(inputs, config)
    if name == "bilinear":
        return named(narrow=separable(inputs, outputs), enlarge=nn.Upsample(scale_factor=8, mode="bilinear"))
    if name == "spc_oneshot":
        return named(stage0=_branch(kind, inputs, hidden, 64 * outputs), shuffle=nn.PixelShuffle(8))
    if name == "spc_seq":
        for i in range(3):
            layers |= {f"stage{i}": _branch(kind, inputs, hidden, 4 * inputs), f"shuffle{i}": nn.PixelShuffle(2)}
        return named(**layers, narrow=conv_norm(inputs, outputs))
    sequence = [(hidden, 4 * outputs, 2), (hidden // 4, 2 * outputs, 2), (hidden // 24, outputs, 2)]
    for i, (e, c, m) in enumerate({"unpack_seq": sequence, "unpack_oneshot": [(hidden, outputs, 8)]}[name]):
        layers[f"stage{i}"] = _branch(kind, inputs, e, c * m * m // 8)
        layers |= {f"volume{i}": Volume(), f"shuffle{i}": nn.PixelShuffle(m)}
        inputs = c
    return named(**layers)
