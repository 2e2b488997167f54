"""Each format's writer. It returns a function that runs the written file, from uint8 photos to maps by name."""

import io
import json
import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from depth_jax.camera import View
from depth_jax.inference.predictor import Predictor
from depth_jax.models import TrainedModel, flatten
from depth_jax.models.building import as_maps, build_twin, call, input_names

Run = Callable[[Any], dict[str, Any]]


def pure_function(trained: TrainedModel, view: View) -> Any:
    """For a batch of any length."""
    predictor = Predictor(trained, dtype=jnp.float32, specialize=False)
    focal = None if view.camera.assumed else view.camera.fx
    return jax.jit(jax.vmap(lambda image: {name: x[0] for name, x in predictor.maps(image[None], focal).items()}))


def _safetensors(trained: TrainedModel, view: View, path: str) -> Run:
    trained.save(path)
    return pure_function(TrainedModel.load(path), view)


def _stablehlo(trained: TrainedModel, view: View, path: str) -> Run:
    def depth_or_maps(images: jax.Array) -> Any:
        return maps if len(maps := pure_function(trained, view)(images)) > 1 else maps["depth"]

    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *view.size, 3), jnp.uint8)
    with jax.default_matmul_precision("highest"):  # So that an accelerator gives what was checked here.
        exported = jax.export.export(jax.jit(depth_or_maps), platforms=("cpu", "cuda", "tpu"))(images)
    Path(path).write_bytes(exported.serialize())
    return lambda photos: as_maps(jax.export.deserialize(bytearray(Path(path).read_bytes())).call(photos))


def _torch(trained: TrainedModel, view: View, path: str) -> Run:
    import torch

    whole = whole_twin(trained, view)
    state = whole.network.state_dict()
    state._metadata[""] |= json.loads(json.dumps({"config": trained.config.to_dict(), **facts(view)}))
    torch.save(state, buffer := io.BytesIO())  # Writing for itself, it would not say that a disk is full.
    Path(path).write_bytes(buffer.getbuffer())
    whole.network.load_state_dict(torch.load(path, weights_only=True))
    return lambda photos: whole(torch.from_numpy(photos))


def _onnx(trained: TrainedModel, view: View, path: str) -> Run:
    import onnx
    import torch

    example, batch = torch.zeros(2, *view.size, 3, dtype=torch.uint8), {0: torch.export.Dim("batch", max=1024)}
    model = to_onnx(whole_twin(trained, view), example, dynamic_shapes=(batch,), opset_version=20)
    onnx.helper.set_model_props(model, {"depth_jax": json.dumps(facts(view))})
    Path(path).write_bytes(model.SerializeToString())
    return run_onnx(path)


def to_onnx(module: Any, example: Any, **options: Any) -> Any:
    """A PyTorch module from an image to maps by name, as a `ModelProto`."""
    import torch

    options |= {"input_names": ["image"], "output_names": list(module(example)), "verbose": False}
    with warnings.catch_warnings(action="ignore"), mock.patch.object(logging.Logger, "warning"):
        program: Any = torch.onnx.export(module, (example,), **options)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    return program.model_proto


@mock.patch.dict(os.environ, ORT_DISABLE_TELEMETRY="1")  # It has no argument for this.
def run_onnx(path: str) -> Run:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda image: dict(zip(names, session.run(names, {"image": image}), strict=True))


def facts(view: View) -> dict[str, Any]:
    """What is fixed in an export, and how a bare network is to be framed."""
    camera = {"focal": view.camera.fx, "focal_assumed": view.camera.assumed}
    network = {"network_size": view.shape, "network_focal": view.focal, "depth_scale": view.scale}
    return {"size": view.size, **camera, **network, "error_gain": view.error_gain, "error_floor": view.error_floor}


def whole_twin(trained: TrainedModel, view: View) -> Any:
    import torch
    from torch.nn.functional import interpolate

    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = build_twin(trained.config, flatten(trained.variables)).requires_grad_(False)

        def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
            image = inputs["image"]
            given = {
                name: torch.tensor(inputs[name]).expand(image.shape[0], -1) for name in input_names(trained.config)
            }
            return call(self.network, given | {"image": image})

        def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
            shrink = view.in_8_bits(lambda x, shape: interpolate(x, shape, mode="bilinear", antialias=True))
            maps = view.run(shrink(image.permute(0, 3, 1, 2).float(), view.shape), self.run)
            return view.enlarged(maps, lambda x, size: interpolate(x[:, None], size, mode="bilinear")[:, 0])

    return Whole().eval()


# Each format's writer, the modules that it needs, and the extra that installs them.
FORMATS: dict[str, tuple[Callable[[TrainedModel, View, str], Run], tuple[str, ...], str]] = {
    "safetensors": (_safetensors, (), ""),
    "onnx": (_onnx, ("torch", "onnxscript", "onnxruntime"), "onnx"),
    "stablehlo": (_stablehlo, (), ""),
    "torch": (_torch, ("torch",), "parity"),
}
