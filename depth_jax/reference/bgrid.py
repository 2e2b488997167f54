"""The bilateral grid, 3DBG-UNet, GuideNet and 3DBGES-UNet."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from depth_jax.reference.encoders import Maps, make_encoder


def splat(values: Tensor, guide: Tensor, s: int, r: int) -> Tensor:
    """Nearest-cell sums of (n, c, h, w) values under (n, h, w) guides, as (n, c, rows, columns, planes)."""
    n, c, h, w = values.shape
    shape = -(-h // s), -(-w // s), -(-256 // r)
    y, x, z = ((t + 0.50001).floor().long() for t in _positions(guide, s, r, shape))
    cell = ((y * shape[1] + x) * shape[2] + z).flatten(1)[:, None].expand(-1, c, -1)
    sums = values.new_zeros(n, c, shape[0] * shape[1] * shape[2]).scatter_add(2, cell, values.flatten(2))
    return sums.unflatten(2, shape)


def slice_grid(grid: Tensor, guide: Tensor, s: int, r: int, mode: str = "trilinear") -> Tensor:
    """From (n, c, rows, columns, planes) to (n, c, h, w)."""
    t = _positions(guide, s, r, grid.shape[2:])
    if mode == "nearest":
        t = [(x + 0.50001).floor() for x in t]
    unit = [(2 * x / max(side - 1, 1) - 1).expand_as(guide) for x, side in zip(t, grid.shape[2:], strict=True)]
    return F.grid_sample(grid, torch.stack(unit[::-1], -1)[:, None], padding_mode="border", align_corners=True)[:, :, 0]


def _positions(guide: Tensor, s: int, r: int, shape: Any) -> list[Tensor]:
    y, x = (torch.arange(side, dtype=guide.dtype, device=guide.device) / s for side in guide.shape[1:])
    return [t.clamp(0, side - 1) for t, side in zip((y[:, None], x, 255 * guide / r), shape, strict=True)]


class Block3D(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv3d(inputs, outputs, 5, padding=2), nn.BatchNorm3d(outputs)
        self.conv2, self.norm2 = nn.Conv3d(outputs, outputs, 5, padding=2), nn.BatchNorm3d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm2(F.relu(self.conv2(self.norm1(F.relu(self.conv1(x))))))


class Pointwise(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.to(self.weight.dtype).movedim(1, -1)).movedim(-1, 1)


class UNet3D(nn.Module):
    def __init__(self, inputs: int, outputs: int, widths: list[int]) -> None:
        super().__init__()
        self.levels = len(widths)
        for level, width in enumerate(widths):
            self.add_module(f"enc{level}", Block3D(widths[level - 1] if level else inputs, width))
        for level in reversed(range(self.levels - 1)):
            self.add_module(f"up{level}", nn.ConvTranspose3d(widths[level + 1], widths[level], 4, 2, 1))
            self.add_module(f"dec{level}", Block3D(2 * widths[level], widths[level]))
        self.head = Pointwise(widths[0], outputs)

    def forward(self, grid: Tensor) -> Tensor:
        rows, columns, planes = grid.shape[2:]
        x = F.pad(grid, [n for side in (planes, columns, rows) for n in (0, -side % 2 ** (self.levels - 1))])
        x = x.to(next(self.parameters()).dtype)
        skips = []
        for level in range(self.levels):
            x = getattr(self, f"enc{level}")(F.max_pool3d(x, 2) if level else x)
            skips.append(x)
        for level in reversed(range(self.levels - 1)):
            x = getattr(self, f"dec{level}")(torch.cat([skips[level], getattr(self, f"up{level}")(x)], 1))
        return self.head(x[:, :, :rows, :columns, :planes]).sigmoid()


class BGUNet(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.options, self.max_depth = config["grid"], config["max_depth"]
        self.colors = 3 if self.options["color"] == "rgb" else 1
        inputs = self.colors * (2 if self.options["features"] == "homogeneous" else 1)
        self.unet = UNet3D(inputs, self.colors, self.options["widths"])

    def forward(self, image: Tensor) -> Tensor:
        s, r = self.options["spatial_step"], self.options["range_step"]
        guide = (image if self.colors == 3 else image.mean(1, keepdim=True)).flatten(0, 1)
        cells = splat(torch.stack([guide, torch.ones_like(guide)], 1), guide, s, r)
        if self.options["features"] == "homogeneous":
            # Sums first, then counts.
            grid = (cells / s**2).unflatten(0, (-1, self.colors)).transpose(1, 2).flatten(1, 2)
        else:
            grid = (cells[:, 0] / cells[:, 1].clamp(min=1)).unflatten(0, (-1, self.colors))
        grid = self.unet(grid).to(guide.dtype).flatten(0, 1)[:, None]
        sliced = slice_grid(grid, guide, s, r, self.options["slice"])[:, 0]
        return self.max_depth * sliced.unflatten(0, (-1, self.colors)).mean(1)


def _resize(x: Tensor, size: Any) -> Tensor:
    shrinks = size[0] < x.shape[2] or size[1] < x.shape[3]
    if shrinks:  # PyTorch antialiases only in full precision.
        return F.interpolate(x.to(torch.promote_types(x.dtype, torch.float32)), size, mode="bilinear", antialias=True)
    return F.interpolate(x, size, mode="bilinear")


class Refine(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.adapt, self.norm1 = nn.Conv2d(inputs, 64, 1, bias=False), nn.BatchNorm2d(64)
        self.pool1, self.pool2, self.out = (nn.Conv2d(64, 64, 1, bias=False) for _ in range(3))
        self.norm2 = nn.BatchNorm2d(64)

    def forward(self, tap: Tensor, coarser: Tensor | None) -> Tensor:
        x = self.norm1(self.adapt(tap))
        x = F.relu(x if coarser is None else x + _resize(coarser, x.shape[2:]))
        once = self.pool1(F.max_pool2d(x, 5, 1, 2))
        return self.norm2(self.out(x + once + self.pool2(F.max_pool2d(once, 5, 1, 2))))


class GuideNet(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.encoder, self.size = make_encoder(config["encoder"], top=False), tuple(config["size"])
        if 2 not in (widths := self.encoder.widths):
            self.detail2, self.detail4 = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 24, 3, padding=1)
            widths = {**widths, 2: 16, 4: 24}
        self.strides = [stride for stride in (32, 16, 8, 4) if stride in widths]
        for stride in self.strides:
            self.add_module(f"refine{stride}", Refine(widths[stride]))
        self.labels, self.narrow = nn.Conv2d(64, 40, 1), nn.Conv2d(64, 16, 1)
        self.coarse = nn.Conv2d(widths[2] + 16, 8, 3, padding=1)
        self.fine, self.edges = nn.Conv2d(11, 8, 3, padding=1), nn.Conv2d(8, 1, 1)

    def forward(self, photo: Tensor) -> tuple[Tensor, Tensor]:
        """Labels and edge strength, at the photo's size."""
        image = _resize(photo, self.size)
        maps, x = self.encoder(image), None
        if 2 not in maps:
            maps[2] = self.detail2(_resize(self.encoder.standardize(image), [side // 2 for side in self.size])).relu()
            maps[4] = self.detail4(F.max_pool2d(maps[2], 3, 2, 1)).relu()
        for stride in self.strides:
            x = getattr(self, f"refine{stride}")(maps[stride], x)
        assert x is not None
        labels, y = self.labels(x.relu()), _resize(self.narrow(x.relu()), maps[2].shape[2:])
        y = _resize(self.coarse(torch.cat([maps[2], y], 1)).relu(), self.size)
        edges = self.edges(self.fine(torch.cat([y, self.encoder.standardize(image)], 1)).relu())
        return _resize(labels, photo.shape[2:]).argmax(1), _resize(edges, photo.shape[2:]).sigmoid()


class Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.norm2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor, skip: Tensor | None) -> Tensor:
        x = F.interpolate(x, scale_factor=2)
        x = F.relu(self.norm1(self.conv1(x if skip is None else torch.cat([x, skip], 1))))
        return F.relu(self.norm2(self.conv2(x)))


class FusionDecoder(nn.Module):
    def __init__(self, widths: Mapping[int, int]) -> None:
        super().__init__()
        inputs = widths[32]
        for stride in (16, 8, 4, 2, 1):
            self.add_module(f"up{stride}", Stage(inputs + widths.get(stride, 0), 16 * stride))
            inputs = 16 * stride

    def forward(self, maps: Maps) -> Tensor:
        x = maps[32]
        for stride in (16, 8, 4, 2, 1):
            x = getattr(self, f"up{stride}")(x, maps.get(stride))
        return x


class BGESUNet(nn.Module):
    """With GuideNet's guides, or with none."""

    palette: Tensor

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.inputs, self.max_depth = config["inputs"], config["max_depth"]
        self.geometry = BGUNet(config) if "geometry" in self.inputs else None
        self.guide_net = GuideNet(config["guides"]) if {"segmentation", "edges"} & set(self.inputs) else None
        self.encoder = make_encoder(config["encoder"])
        self.encoder.read_maps(sum(3 if name in ("rgb", "segmentation") else 1 for name in self.inputs))
        self.decoder, self.head = FusionDecoder(self.encoder.widths), nn.Conv2d(16, 1, 3, padding=1)
        bits = (torch.arange(40)[:, None] >> torch.arange(6)) & 1
        self.register_buffer("palette", (128 * bits[:, :3] + 64 * bits[:, 3:]).double() / 255, persistent=False)

    def train(self, mode: bool = True) -> "BGESUNet":
        super().train(mode)
        if self.guide_net:
            self.guide_net.eval()
        return self

    def forward(self, image: Tensor) -> Tensor:
        maps = {"rgb": image}
        if self.geometry:
            maps["geometry"] = self.geometry(image)[:, None] / self.max_depth
        if self.guide_net:
            labels, maps["edges"] = self.guide_net(image)
            maps["segmentation"] = self.palette[labels].movedim(-1, 1)
        x = self.decoder(self.encoder(torch.cat([maps[name].to(image.dtype) for name in self.inputs], 1)))
        with torch.autocast(x.device.type, enabled=False):
            return self.max_depth * self.head(x.to(self.head.weight.dtype))[:, 0].sigmoid()
