"""Encoders, from RGB in [0, 1] to maps by stride. `widths` gives those maps' channels."""

import math
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from depth_jax.reference.blocks import Residual, conv_norm, inverted, named, separable

Maps = dict[int, Tensor]


class Encoder(nn.Module):
    widths: dict[int, int]
    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple = (0.485, 0.456, 0.406), std: tuple = (0.229, 0.224, 0.225)) -> None:
        super().__init__()
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64).view(3, 1, 1), persistent=False)

    def read_maps(self, channels: int) -> None:
        """Makes the stem take any maps in [0, 1]."""
        stem: Any = self.stem
        old = stem.conv
        stem.conv = nn.Conv2d(channels, old.out_channels, old.kernel_size, old.stride, old.padding, bias=False)
        self.mean, self.std = torch.tensor(0.45, dtype=torch.float64), torch.tensor(0.225, dtype=torch.float64)

    def standardize(self, image: Tensor) -> Tensor:
        return ((image - self.mean.to(image.dtype)) / self.std.to(image.dtype)).to(next(self.parameters()).dtype)


class MobileNetV1(Encoder):
    def __init__(self) -> None:
        super().__init__((0.5,) * 3, (0.5,) * 3)
        self.widths, inputs = {2: 64, 4: 128, 8: 256, 16: 512, 32: 1024}, 32
        self.stem = conv_norm(3, inputs, 3, 2, act=nn.ReLU6)
        for stage, (outputs, count) in enumerate(zip(self.widths.values(), (1, 2, 2, 6, 2), strict=True)):
            for i in range(count):
                stride = 2 if stage > 0 and i == 0 else 1
                self.add_module(f"block{stage}_{i}", separable(inputs, outputs, 3, stride, nn.ReLU6))
                inputs = outputs

    def forward(self, image: Tensor) -> Maps:
        x, maps = self.standardize(image), {}
        for layer in self.children():
            x = layer(x)
            maps[image.shape[2] // x.shape[2]] = x
        return maps


class MobileNetV2(Encoder):
    # Table 2 of Sandler et al.: expansion, channels, repeats, stride.
    TABLE = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))

    def __init__(self, table: tuple = TABLE, inputs: int = 32, top: int = 1280) -> None:
        super().__init__()
        self.stem = conv_norm(3, inputs, 3, 2, act=nn.ReLU6)
        self.widths, scale = {}, 2
        for stage, (t, c, n, s) in enumerate(table):
            for i, stride in enumerate([s] + [1] * (n - 1)):
                block = inverted(inputs, 0 if t == 1 else t * inputs, c, 3, stride)
                if stride == 1 and inputs == c:
                    block = Residual(OrderedDict(block.named_children()))
                self.add_module(f"block{stage}_{i}", block)
                inputs, scale = c, scale * stride
                self.widths[scale] = c
        if top:
            self.top, self.widths[32] = conv_norm(inputs, top, act=nn.ReLU6), top

    def forward(self, image: Tensor) -> Maps:
        x, maps = self.standardize(image), {}
        for layer in self.children():
            x = layer(x)
            maps[2 ** round(math.log2(image.shape[2] / x.shape[2]))] = x
        return maps


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv_norm(inputs, width), conv_norm(width, width, 3, stride)
        self.conv3 = conv_norm(width, 4 * width, act=nn.Identity)
        self.shortcut = conv_norm(inputs, 4 * width, 1, stride, act=nn.Identity) if inputs != 4 * width else None

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.conv3(self.conv2(self.conv1(x))) + (self.shortcut(x) if self.shortcut else x))


class Basic(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv_norm(inputs, width, 3, stride), conv_norm(width, width, 3, act=nn.Identity)
        self.shortcut = conv_norm(inputs, width, 1, stride, act=nn.Identity) if inputs != width else None

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.conv2(self.conv1(x)) + (self.shortcut(x) if self.shortcut else x))


class ResNet(Encoder):
    def __init__(self, counts: tuple[int, ...], block: type[nn.Module] = Bottleneck, growth: int = 4) -> None:
        super().__init__()
        self.stem = conv_norm(3, 64, 7, 2)
        self.widths, inputs = {2: 64, **{stride: 16 * stride * growth for stride in (4, 8, 16, 32)}}, 64
        for stage, (width, count) in enumerate(zip((64, 128, 256, 512), counts, strict=True), start=1):
            for i in range(count):
                self.add_module(f"block{stage}_{i}", block(inputs, width, 2 if stage > 1 and i == 0 else 1))
                inputs = growth * width

    def forward(self, image: Tensor) -> Maps:
        stem, *blocks = self.children()
        maps = {2: stem(self.standardize(image))}
        x = F.max_pool2d(maps[2], 3, 2, 1)
        for block in blocks:
            x = block(x)
            maps[image.shape[2] // x.shape[2]] = x
        return maps


class DenseNet161(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.stem, width = conv_norm(3, 96, 7, 2), 96
        self.widths = {2: 96, 4: 96, 8: 192, 16: 384, 32: 2208}
        for block, count in enumerate((6, 12, 36, 24), start=1):
            for i in range(1, count + 1):
                grow = nn.Conv2d(192, 48, 3, padding=1, bias=False)
                layer = named(norm=nn.BatchNorm2d(width), act=nn.ReLU(), narrow=conv_norm(width, 192), grow=grow)
                self.add_module(f"layer{block}_{i}", layer)
                width += 48
            if block < 4:
                narrow = nn.Conv2d(width, width // 2, 1, bias=False)
                layer = named(norm=nn.BatchNorm2d(width), act=nn.ReLU(), narrow=narrow, pool=nn.AvgPool2d(2))
                self.add_module(f"transition{block}", layer)
                width //= 2
        self.top = nn.BatchNorm2d(width)

    def forward(self, image: Tensor) -> Maps:
        maps = {2: self.stem(self.standardize(image))}
        x = maps[4] = F.max_pool2d(maps[2], 3, 2, 1)
        for name, layer in self.named_children():
            if name.startswith("layer"):
                x = torch.cat([x, layer(x)], 1)
            elif name.startswith("transition"):
                x = maps[2 * max(maps)] = layer(x)
        return maps | {32: F.relu(self.top(x))}


class AdaptedLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__(inputs, outputs)
        self.rank = rank
        if rank:
            self.adapter_in = nn.Parameter(torch.randn(inputs, rank) / inputs**0.5)
            self.adapter_out = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, input: Tensor) -> Tensor:
        y = super().forward(input)
        return y + input @ self.adapter_in @ self.adapter_out if self.rank else y


class TransformerLayer(nn.Module):
    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.q, self.k, self.v, self.out = (AdaptedLinear(width, width, rank) for _ in range(4))
        self.fc1, self.fc2 = AdaptedLinear(width, 4 * width, rank), AdaptedLinear(4 * width, width, rank)
        self.gain1, self.gain2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm1(x)
        q, k, v = (layer(y).unflatten(2, (-1, 64)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        x = x + self.gain1 * self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.gain2 * self.fc2(F.gelu(self.fc1(self.norm2(x))))


class DINOv2(Encoder):
    def __init__(self, rank: int, width: int, taps: tuple[int, ...]) -> None:
        super().__init__()
        self.widths, self.taps = {16: (len(taps) + 1) * width}, taps
        self.embed, self.norm = nn.Linear(14 * 14 * 3, width), nn.LayerNorm(width, 1e-6)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, 1 + 37 * 37, width))
        for i in range(taps[-1]):
            self.add_module(f"layer{i}", TransformerLayer(width, rank))

    def forward(self, image: Tensor) -> Maps:
        h, w = image.shape[2] // 16, image.shape[3] // 16
        x = self.standardize(F.interpolate(image, (14 * h, 14 * w), mode="bilinear"))
        x = self.embed(x.unfold(2, 14, 14).unfold(3, 14, 14).permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2))
        grid = F.interpolate(self.positions[:, 1:].mT.unflatten(2, (37, 37)), (h, w), mode="bicubic")
        x = torch.cat([self.class_token.expand(x.shape[0], 1, -1), x], 1)
        x = x + torch.cat([self.positions[:, :1], grid.flatten(2).mT], 1)
        taps = []
        for i in range(self.taps[-1]):
            x = getattr(self, f"layer{i}")(x)
            if i + 1 in self.taps:
                taps.append(self.norm(x))
        x = torch.cat([*(tap[:, 1:] for tap in taps), taps[-1][:, :1].expand(-1, h * w, -1)], 2)
        return {16: x.mT.unflatten(2, (h, w))}


def make_encoder(name: str, rank: int = 0, top: bool = True) -> Encoder:
    mini = ((1, 8, 1, 1), (4, 16, 1, 2), (4, 24, 1, 2), (4, 32, 1, 2), (4, 64, 1, 2))
    return {
        "mobilenet_v1": lambda: MobileNetV1(),
        "mobilenet_v2": lambda: MobileNetV2(top=1280 * top),
        "mobilenet_mini": lambda: MobileNetV2(mini, 16, 128 * top),
        "resnet18": lambda: ResNet((2, 2, 2, 2), Basic, 1),
        "resnet50": lambda: ResNet((3, 4, 6, 3)),
        "resnet152": lambda: ResNet((3, 8, 36, 3)),
        "densenet161": lambda: DenseNet161(),
        "dinov2_small": lambda: DINOv2(rank, 384, (3, 6, 9, 12)),
        "dinov2_large": lambda: DINOv2(rank, 1024, (12, 18, 24)),
    }[name]()
