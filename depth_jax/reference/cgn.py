"""The Cocktail Glass Network and its U-Net baselines."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from depth_jax.reference.blocks import conv_norm, inverted, separable
from depth_jax.reference.encoders import Maps, make_encoder
from depth_jax.reference.upsamplers import make_upsampler


def _layer(inputs: int, hidden: int, outputs: int, size: int) -> nn.Module:
    return inverted(inputs, hidden, outputs, size) if hidden else separable(inputs, outputs, size)


class Neck(nn.Module):
    def __init__(self, inputs: int, width: int, finest_to: int, camera: bool) -> None:
        super().__init__()
        self.camera = nn.Conv2d(3, width, 1, bias=False) if camera else None
        self.reduce, self.mix0, self.mix1 = conv_norm(inputs, width), *(inverted(width, 512, width) for _ in range(2))
        self.details = [stride for stride in (2, 4, 8) if stride <= finest_to]
        self.widths = {1: 3, 2: 16, 4: 24, 8: 32, 16: width}
        for stride in self.details:
            self.add_module(f"detail{stride}", conv_norm(self.widths[stride // 2], self.widths[stride], 3, 2))

    def forward(self, image: Tensor, tokens: Tensor, focal: Any) -> Maps:
        x = self.reduce(tokens)
        if self.camera:
            (height, width), fx, fy = image.shape[2:], focal[:, 0, None, None], focal[:, 1, None, None]
            u, v = (torch.arange(8, side, 16).to(focal) - side / 2 for side in (width, height))
            zoom = torch.log(torch.sqrt(fx * fy / (height * width)))
            x = x + self.camera(8 * torch.stack(torch.broadcast_tensors(u.abs() / fx, v[:, None] / fy, zoom), 1))
        x = x + self.mix0(x)
        maps, detail = {16: x + self.mix1(x)}, (4 * image - 2).to(x.dtype)
        for stride in self.details:
            detail = maps[stride] = getattr(self, f"detail{stride}")(detail)
        return maps


class Decoder(nn.Module):
    def __init__(self, widths: Mapping[int, int], config: Mapping[str, Any]) -> None:
        super().__init__()
        width, tail = config["width"], config["tail"]
        self.shuffle = nn.PixelShuffle(2)
        self.stem = separable(widths[32], width) if 32 in widths else None
        self.skips, self.is_unet = config["skips"], {"cocktail": False, "unet": True}[config["decoder"]]
        if self.is_unet:
            for stride, hidden in zip((8, 4, 2), config["unet_hidden"], strict=True):
                self.add_module(f"up{stride}", _layer(width, hidden, widths[stride], 5))
                width = widths[stride]
        else:
            twin = config["twins"].get("upsampler")
            self.upsampler = twin(width) if twin else make_upsampler(width, config["upsampler"])
            width = config["upsampler"]["features"] + sum(4 * widths[stride] // stride**2 for stride in self.skips)
        self.tail = _layer(width, tail["hidden"], tail["features"], tail["size"])

    def forward(self, maps: Maps) -> Tensor:
        x = F.interpolate(self.stem(maps[32]), scale_factor=2) if self.stem else maps[16]
        if self.is_unet:
            for stride in (8, 4, 2):
                x = F.interpolate(getattr(self, f"up{stride}")(x), scale_factor=2) + maps[stride]
        else:
            skips = [maps[2] if stride == 2 else self.shuffle(maps[4]) for stride in self.skips]
            x = torch.cat([self.upsampler(x).to(x.dtype), *skips], 1)
        return self.tail(x)


class Head(nn.Module):
    """Runs in its parameters' precision. `enlarge_last` is a faster order of the same function, for benchmarks."""

    def __init__(self, inputs: int, kind: str, maps: Sequence[str]) -> None:
        super().__init__()
        self.project = conv_norm(inputs, 1) if kind == "paper" else nn.Conv2d(inputs, 1, 1)
        self.error, self.sky = (nn.Conv2d(inputs, 1, 1) if name in maps else None for name in ("error", "sky"))
        self.kind, self.enlarge_last = kind, False

    def forward(self, x: Tensor) -> Tensor | dict[str, Tensor]:
        def enlarged(layer: nn.Module) -> Tensor:
            return F.interpolate(layer(x), scale_factor=2, mode="bilinear").squeeze(1)

        x = x.to(next(self.parameters()).dtype)
        with torch.autocast(x.device.type, enabled=False):
            if self.kind == "log":
                maps = {"depth": torch.exp(0.3 * enlarged(self.project) + 1)}
                maps |= {"error": torch.exp(enlarged(self.error) - 2)} if self.error else {}
                maps |= {"sky": torch.sigmoid(4 * enlarged(self.sky) - 3)} if self.sky else {}
                return maps if len(maps) > 1 else maps["depth"]
            if self.enlarge_last:
                return F.interpolate(self.project(x), scale_factor=2)[:, 0]
            return self.project(F.interpolate(x, scale_factor=2))[:, 0]


class CGN(nn.Module):
    """RGB in [0, 1] to metres. `config` is the `model` section of a config, as a dict."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        twins, self.neck = config["twins"], None
        self.encoder = (
            twins["encoder"]() if "encoder" in twins else make_encoder(config["encoder"], config["adapter_rank"])
        )
        if 32 not in self.encoder.widths:
            finest_to = 8 if config["decoder"] == "unet" else max(config["skips"], default=0)
            self.neck = Neck(self.encoder.widths[16], config["width"], finest_to, config.get("camera", False))
        widths = (self.neck or self.encoder).widths
        self.decoder = twins["decoder"](widths) if "decoder" in twins else Decoder(widths, config)
        self.head = Head(config["tail"]["features"], config["head"], config.get("maps", ()))

    def forward(self, image: Tensor, focal: Tensor | None = None) -> Tensor | dict[str, Tensor]:
        maps = self.encoder(image)
        return self.head(self.decoder(self.neck(image, maps[16], focal) if self.neck else maps))
