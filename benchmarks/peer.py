"""The reference network in every form that a PyTorch expert would try."""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.cases import Contender, Job
from benchmarks.worker import ONNX, OPENVINO
from depth_jax import reference
from depth_jax.reference import bgrid, cgn, encoders, weights


def prepare(job: Job, form: str, device: str) -> Contender:
    """Every form but "float32" is channels-last and in the job's dtype, and on a GPU, inside one CUDA graph."""
    tuned, cuda = form != "float32", device == "gpu"
    half = tuned and job.dtype == "bfloat16"
    torch.backends.cudnn.benchmark = True
    model: Any = reference.build(job.case.load().model.to_dict())
    weights.load(model, job.tensors)
    if not job.case.train:
        _fold(model)
    layout = torch.channels_last if tuned else torch.contiguous_format
    for layer in model.to("cuda" if cuda else "cpu").modules():
        if isinstance(layer, cgn.Head):
            layer.enlarge_last = True
        elif tuned and isinstance(layer, nn.Conv2d | nn.Conv3d | nn.ConvTranspose3d):
            layer.to(memory_format=layout if layer.weight.ndim == 4 else torch.channels_last_3d)  # type: ignore[call-overload]
    if form in (ONNX, OPENVINO):
        photos = np.rint(255 * job.images).astype(np.uint8)
        with mock.patch.object(F, "grid_sample", _sample_volume if form == OPENVINO else F.grid_sample):
            exported = _export(model, photos)
        run = _onnxruntime(exported, photos) if form == ONNX else _openvino(exported, photos, half=half)
        return Contender(run()[0].copy(), run, lambda _: None)

    def optimize(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        options: dict[str, Any] = {"freezing": not job.case.train, "max_autotune": form == "max-autotune"}
        if form == "max-autotune":
            options["coordinate_descent_tuning"] = True
        return (
            torch.compile(function, options=options, dynamic=False) if form in ("compile", "max-autotune") else function
        )

    images = (
        torch.from_numpy(job.images).to("cuda" if cuda else "cpu").permute(0, 3, 1, 2).contiguous(memory_format=layout)
    )
    if job.case.train:
        call = _training(model, images, torch.from_numpy(job.depths).to(images.device), optimize, half=half)
    else:
        call = _inference(model, (255 * images).round().byte(), optimize, half=half)
    answer = call().float().cpu().numpy()
    return Contender(
        answer, _graphed(call) if cuda and tuned else call, lambda _: torch.cuda.synchronize() if cuda else None
    )


def _fold(model: nn.Module) -> None:
    """Each BatchNorm into the convolution just before it, and each adapter into its layer."""
    pairs = {
        nn.Sequential: [("conv", "norm")],
        bgrid.Stage: [("conv1", "norm1"), ("conv2", "norm2")],
        bgrid.Refine: [("adapt", "norm1"), ("out", "norm2")],
    }
    for unit in list(model.eval().modules()):
        for conv, norm in pairs.get(type(unit), []):
            if hasattr(unit, conv):
                setattr(unit, conv, nn.utils.fuse_conv_bn_eval(getattr(unit, conv), getattr(unit, norm)))
                setattr(unit, norm, nn.Identity())
        if isinstance(unit, encoders.AdaptedLinear) and unit.rank:
            unit.weight.data, unit.rank = (unit.weight + (unit.adapter_in @ unit.adapter_out).T).detach(), 0


def _export(model: nn.Module, images: np.ndarray) -> bytes:
    class FromBytes(nn.Sequential):
        def forward(self, input: Tensor) -> Tensor:
            return super().forward(input.permute(0, 3, 1, 2) / 255)

    program: Any = torch.onnx.export(
        FromBytes(model).eval(), (torch.from_numpy(images),), input_names=["image"], verbose=False
    )
    return program.model_proto.SerializeToString()


def _sample_volume(volume: Tensor, points: Tensor, **_: Any) -> Tensor:
    """The reference's `F.grid_sample`, which OpenVINO lacks for volumes, as two samplings of columns side by side."""
    (columns, planes), (z, x, y) = volume.shape[3:], points[:, 0].unbind(-1)
    x, z = (x + 1) / 2 * (columns - 1), (z + 1) / 2 * (planes - 1)

    def sample(column: Tensor) -> Tensor:
        across = 2 * (column * planes + z) / (columns * planes - 1) - 1
        return torch.grid_sampler(volume.flatten(3), torch.stack([across, y], -1), 0, 1, align_corners=True)

    left, right = sample(x.floor()), sample(x.floor() + 1)
    return (left + (x - x.floor())[:, None] * (right - left))[:, :, None]


def _onnxruntime(model: bytes, images: np.ndarray) -> Callable[[], Any]:
    import onnxruntime

    return functools.partial(onnxruntime.InferenceSession(model).run, None, {"image": images})


def _openvino(model: bytes, images: np.ndarray, *, half: bool) -> Callable[[], Any]:
    import openvino

    core, options = openvino.Core(), {"INFERENCE_PRECISION_HINT": "bf16" if half else "f32"}
    request = core.compile_model(core.read_model(model), "CPU", options).create_infer_request()
    return functools.partial(request.infer, images, share_inputs=True, share_outputs=True)


def _inference(model: nn.Module, images: Tensor, optimize: Callable, *, half: bool) -> Callable[[], Tensor]:
    if half:
        for name, layer in model.bfloat16().named_modules():
            if name.endswith("head"):
                layer.float()
    forward = optimize(lambda images: model(images / 255))
    return torch.no_grad()(lambda: forward(images))


def _training(model: Any, images: Tensor, depths: Tensor, optimize: Callable, *, half: bool) -> Callable[[], Tensor]:
    for stage in filter(None, (getattr(model, name, None) for name in ("geometry", "guide_net"))):
        stage.eval().requires_grad_(False)
    if any("adapter" in name for name, _ in model.named_parameters()):
        for name, weight in model.encoder.named_parameters():
            weight.requires_grad_("adapter" in name)
    optimizer = torch.optim.SGD(
        [x for x in model.parameters() if x.requires_grad], 1e-3, momentum=0.9, weight_decay=1e-4, fused=True
    )

    @optimize
    def objective(images: Tensor, depths: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=half, cache_enabled=False):
            prediction = model(images)
        valid = depths > 0
        return ((prediction - depths).abs() * valid).sum() / valid.sum()

    def call() -> Tensor:
        optimizer.zero_grad()
        loss = objective(images, depths)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return call


def _graphed(call: Callable[[], Tensor]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        call()
    torch.cuda.empty_cache()
    # The graph points at the tensors that `call` holds, so it must keep them alive.
    return lambda alive=call: graph.replay()  # type: ignore[misc]
