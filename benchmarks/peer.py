"""The reference network in every form that a PyTorch expert would try."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.cases import Contender, Job
from depth_jax import load_config
from depth_jax.reference import weights
from depth_jax.reference.cgn import CGN


def prepare(job: Job, form: str, device: str) -> Contender:
    """Every form but "float32" is channels-last, and on a GPU, half precision inside one CUDA graph."""
    tuned, cuda = form != "float32", device == "gpu"
    torch.backends.cudnn.benchmark = True
    model = CGN(load_config(job.case.config).model.to_dict())
    weights.load(model, job.tensors)
    model.head.enlarge_last = True
    layout = torch.channels_last if tuned else torch.contiguous_format
    model.to("cuda" if cuda else "cpu", memory_format=layout)  # type: ignore[call-overload]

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
        call = _training(model, images, torch.from_numpy(job.depths).to(images.device), optimize, half=cuda and tuned)
    else:
        call = _inference(model, (255 * images).round().byte(), optimize, half=cuda and tuned)
    answer = call().float().cpu().numpy()
    return Contender(
        answer, _graphed(call) if cuda and tuned else call, lambda _: torch.cuda.synchronize() if cuda else None
    )


def _inference(model: CGN, images: Tensor, optimize: Callable, *, half: bool) -> Callable[[], Tensor]:
    units: list[Any] = list(model.eval().modules())
    for unit in units:
        if isinstance(getattr(unit, "conv", None), nn.Conv2d):
            unit.conv, unit.norm = nn.utils.fuse_conv_bn_eval(unit.conv, unit.norm), nn.Identity()
    if half:
        model.bfloat16().head.float()
    forward = optimize(lambda images: model(images / 255))
    return torch.no_grad()(lambda: forward(images))


def _training(model: CGN, images: Tensor, depths: Tensor, optimize: Callable, *, half: bool) -> Callable[[], Tensor]:
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, weight_decay=1e-4, fused=True)

    @optimize
    def objective(images: Tensor, depths: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=half, cache_enabled=False):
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
    # The graph points at the tensors that `call` holds, so it must keep them alive.
    return lambda alive=call: graph.replay()  # type: ignore[misc]
