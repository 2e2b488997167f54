"""From a config to a Flax module."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from bgrid_jax import BGESUNet, BGUNet, GuideNet, Guides
from cgn_jax import CGN, CSR, CocktailDecoder, UNetDecoder, encoders, upsamplers
from cgn_jax.blocks import Upsampler
from cgn_jax.decoders import Decoder
from cgn_jax.encoders.resnet import Basic
from cgn_jax.heads import LogHead, PaperHead
from cgn_jax.network import TokenNeck
from depth_jax import runtime
from depth_jax.errors import UserError, choose
from depth_ops import Path, gpu

logger = logging.getLogger(__name__)

Variables = dict[str, Any]
Model = CGN | BGUNet | BGESUNet | GuideNet
DType = jax.typing.DTypeLike

ENCODERS: Mapping[str, Callable[..., encoders.Encoder]] = {
    "mobilenet_v1": encoders.MobileNetV1,
    "mobilenet_v2": encoders.MobileNetV2,
    "mobilenet_mini": functools.partial(
        encoders.MobileNetV2,
        stages=((1, 8, 1, 1), (4, 16, 1, 2), (4, 24, 1, 2), (4, 32, 1, 2), (4, 64, 1, 2)),
        stem_features=16,
        top_features=128,
    ),
    "resnet18": functools.partial(encoders.ResNet, blocks=(2, 2, 2, 2), block=Basic),
    "resnet50": encoders.ResNet,
    "resnet152": functools.partial(encoders.ResNet, blocks=(3, 8, 36, 3)),
    "densenet161": encoders.DenseNet,
    "dinov2_small": encoders.DINOv2,
}
HEADS: Mapping[str, type[PaperHead | LogHead]] = {"paper": PaperHead, "log": LogHead}


def build_model(config: ConfigDict, *, path: Path = "auto", dtype: DType | None = None) -> Model:
    """The module that `config`, or its `model` section, describes. By default it takes this device's fast path."""
    model = config.get("model", config)
    choose("path", path, dict.fromkeys(("auto", "plain", "fused")))
    if path == "fused" and not gpu.can_fuse():
        logger.warning("The fused kernels need an NVIDIA GPU since Ampere and the cuda extra, so XLA's will run.")
        path = "auto"
    if model.name == "init":
        raise UserError(
            "This config takes its network from a trained model. Name one with --init, in `train` or `prepare`."
        )
    builders = {"cgn": _cgn, "bgunet": _bgunet, "bgesunet": _bgesunet, "guidenet": _guidenet}
    return choose("model.name", model.name, builders)(model, path, dtype or runtime.best_dtype())


def dtype_of(model: Model) -> DType:
    return model.dtype if isinstance(model, BGUNet) else model.encoder.dtype


def path_of(model: Model) -> Path:
    return model.kernels if isinstance(model, BGUNet) else model.encoder.kernels


def needs_guide_files(model: Model) -> bool:
    return isinstance(model, BGESUNet) and model.guide_net is None and _is_guided(model.inputs)


def guide_arguments(maps: Mapping[str, Any]) -> tuple[Guides, ...]:
    """What follows the image in a model's call: the 8-bit guides among `maps`, if there are any."""
    return (Guides(maps["labels"].astype(int), maps["edges"] / 255),) if "edges" in maps else ()


def initialize(model: Model, key: jax.Array, size: tuple[int, int] = (32, 32)) -> Variables:
    """Fresh variables. They do not depend on the input size."""
    maps = dict.fromkeys(("labels", "edges"), jnp.zeros((1, *size))) if needs_guide_files(model) else {}
    return dict(model.init(key, jnp.zeros((1, *size, 3)), *guide_arguments(maps), train=False))


def variable_shapes(config: ConfigDict) -> Variables:
    return jax.eval_shape(functools.partial(initialize, build_model(config, path="plain")), jax.random.key(0))


def _cgn(model: ConfigDict, path: Path, dtype: DType) -> Model:
    encoder, decoder = _encoder(model, path, dtype), _decoder(model, path)
    neck = None
    if isinstance(encoder, encoders.DINOv2):
        neck = TokenNeck(model.width, finest_to=max(decoder.skips, default=0), kernels=path)
    return CGN(encoder, decoder, choose("model.head", model.head, HEADS)(kernels=path), neck)


def _bgunet(model: ConfigDict, path: Path, dtype: DType) -> BGUNet:
    grid = model.grid.to_dict() | {"widths": tuple(model.grid.widths)}
    return BGUNet(**grid, max_depth=model.max_depth, dtype=dtype, kernels=path)


def _bgesunet(model: ConfigDict, path: Path, dtype: DType) -> Model:
    if model.encoder == "dinov2_small":
        raise UserError("The fusion network needs maps at every stride. Choose a convolutional model.encoder.")
    encoder = _encoder(model, path, dtype).clone(mean=(0.45,), deviation=(0.225,))
    geometry = _bgunet(model, path, dtype) if "geometry" in model.inputs else None
    guide_net = None
    if _is_guided(model.inputs) and model.guides.source == "guidenet":
        guide_net = _guidenet(model, path, dtype)
    return BGESUNet(encoder, geometry, guide_net, tuple(model.inputs), model.max_depth, path)


def _guidenet(model: ConfigDict, path: Path, dtype: DType) -> GuideNet:
    known = {name: ENCODERS[name] for name in ("mobilenet_v2", "mobilenet_mini")}
    encoder = choose("model.guides.encoder", model.guides.encoder, known)(top_features=0, dtype=dtype, kernels=path)
    return GuideNet(encoder, size=tuple(model.guides.size))


def _is_guided(inputs: Sequence[str]) -> bool:
    return "segmentation" in inputs or "edges" in inputs


def _encoder(model: ConfigDict, path: Path, dtype: DType) -> encoders.Encoder:
    encoder = choose("model.encoder", model.encoder, ENCODERS)(dtype=dtype, kernels=path)
    if isinstance(encoder, encoders.DINOv2):
        return encoder.clone(rank=model.adapter_rank, drop_path=model.drop_path)
    if model.adapter_rank or model.drop_path:
        raise UserError(
            f"model.adapter_rank and model.drop_path are for dinov2_small; set both to 0 for {model.encoder}."
        )
    return encoder


def _decoder(model: ConfigDict, path: Path) -> Decoder:
    decoders: dict[str, Callable[..., Decoder]] = {
        "cocktail": functools.partial(CocktailDecoder, _upsampler(model.upsampler, path), tuple(model.skips)),
        "unet": functools.partial(UNetDecoder, tuple(model.unet_hidden)),
    }
    tail = {f"tail_{name}": model.tail[name] for name in ("features", "hidden", "size")}
    return choose("model.decoder", model.decoder, decoders)(width=model.width, kernels=path, **tail)


def _upsampler(config: ConfigDict, path: Path) -> Upsampler:
    features, hidden = config.features, config.hidden
    unpack_stages = (hidden, 4 * features, 2), (hidden // 4, 2 * features, 2), (hidden // 24, features, 2)
    known = {
        "csr": CSR(features, hidden, stretch=config.stretch),
        "bilinear": upsamplers.Bilinear(features),
        "spc_seq": upsamplers.SubPixel(features, hidden, sequential=True),
        "spc_oneshot": upsamplers.SubPixel(features, hidden),
        "unpack_seq": upsamplers.Unpack(unpack_stages),
        "unpack_oneshot": upsamplers.Unpack(((hidden, features, 8),)),
    }
    return choose("model.upsampler.name", config.name, known).clone(branch=config.branch, kernels=path)
