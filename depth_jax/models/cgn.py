"""The Cocktail Glass Network's entry, and those of its encoders, decoders and upsamplers."""

import operator
from functools import partial
from typing import Any

from ml_collections import ConfigDict

from cgn_jax import CGN, CSR, CocktailDecoder, UNetDecoder, encoders, fold, upsamplers
from cgn_jax.encoders.resnet import Basic
from cgn_jax.heads import LogHead, PaperHead
from cgn_jax.network import TokenNeck
from depth_jax.errors import UserError, choose
from depth_jax.models.building import DType
from depth_jax.models.registry import DECODERS, ENCODERS, MODELS, UPSAMPLERS, with_settings
from depth_ops import Kernels

_MINI = (1, 8, 1, 1), (4, 16, 1, 2), (4, 24, 1, 2), (4, 32, 1, 2), (4, 64, 1, 2)

ENCODERS.register("mobilenet_v1")(encoders.MobileNetV1)
ENCODERS.register("mobilenet_v2")(encoders.MobileNetV2)
ENCODERS.register("mobilenet_mini")(partial(encoders.MobileNetV2, stages=_MINI, stem_features=16, top_features=128))
ENCODERS.register("resnet18")(partial(encoders.ResNet, blocks=(2, 2, 2, 2), block=Basic))
ENCODERS.register("resnet50")(encoders.ResNet)
ENCODERS.register("resnet152")(partial(encoders.ResNet, blocks=(3, 8, 36, 3)))
ENCODERS.register("densenet161")(encoders.DenseNet)
ENCODERS.register("dinov2_small", tokens=True)(encoders.DINOv2)
ENCODERS.register("dinov2_large", tokens=True)(partial(encoders.DINOv2, width=1024, heads=16, taps=(12, 18, 24)))

UPSAMPLERS.register("csr")(CSR)
UPSAMPLERS.register("bilinear")(upsamplers.Bilinear)
UPSAMPLERS.register("spc_seq")(partial(upsamplers.SubPixel, sequential=True))
UPSAMPLERS.register("spc_oneshot")(upsamplers.SubPixel)
UPSAMPLERS.register("unpack_seq")(partial(upsamplers.Unpack, sequential=True))
UPSAMPLERS.register("unpack_oneshot")(upsamplers.Unpack)

DECODERS.register("cocktail")(CocktailDecoder)
DECODERS.register("unet")(UNetDecoder)


def reference_twin(config: ConfigDict) -> Any:
    """The reference network, around the twins of any parts that bring their own."""
    from depth_jax import reference

    parts = {
        "encoder": (ENCODERS[config.encoder], config.encoder_options),
        "decoder": (DECODERS[config.decoder], config.decoder_options),
        "upsampler": (UPSAMPLERS[config.upsampler.name], config.upsampler.options),
    }
    twins = {part: with_settings(x.twin, config=config, **options) for part, (x, options) in parts.items() if x.twin}
    return reference.build(config.to_dict() | {"twins": twins})


def inputs(config: ConfigDict) -> tuple[str, ...]:
    return ("focal",) if config.camera else ()


@MODELS.register("cgn", twin=reference_twin, inputs=inputs, fold=fold, encoder=operator.attrgetter("encoder"))
def cgn(config: ConfigDict, kernels: Kernels, dtype: DType, product_dtype: DType) -> CGN:
    sizes = config.upsampler.to_dict()
    upsampler = UPSAMPLERS.bind(sizes.pop("name"), sizes.pop("options"), kernels=kernels, **sizes)()
    settings: dict[str, Any] = {f"tail_{name}": x for name, x in config.tail.items()} | {
        "upsampler": upsampler,
        "kernels": kernels,
    }
    settings |= {name: config[name] for name in ("width", "skips", "unet_hidden")}
    decoder, neck = DECODERS.bind(config.decoder, config.decoder_options, **settings)(), None
    if ENCODERS[config.encoder].tokens:
        finest_to = max(getattr(decoder, "skips", ()), default=0)
        neck, dtype = TokenNeck(config.width, finest_to=finest_to, dtype=dtype, kernels=kernels), product_dtype
    elif config.camera:
        raise UserError(f"model.camera is for encoders such as dinov2_small; set it to False for {config.encoder}.")
    if config.maps and config.head != "log":
        raise UserError("model.maps needs model.head=log.")
    heads = {"paper": PaperHead(kernels=kernels), "log": LogHead(tuple(config.maps), kernels=kernels)}
    head: Any = choose("model.head", config.head, heads)
    return CGN(build_encoder(config, kernels=kernels, dtype=dtype), decoder, head, neck)


def build_encoder(config: ConfigDict, **settings: Any) -> Any:
    tuning = {"adapter_rank": config.adapter_rank, "drop_path": config.drop_path}
    encoder = ENCODERS.bind(config.encoder, config.encoder_options, **tuning, **settings)
    if unused := [name for name, x in tuning.items() if x and name not in encoder.keywords]:
        raise UserError(f"model.{unused[0]} is for encoders such as dinov2_small; set it to 0 for {config.encoder}.")
    return encoder()
