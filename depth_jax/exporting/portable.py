"""The network alone as ONNX that phones and browsers take whole: one shape, floats, and only common operators."""

import json
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from onnx.numpy_helper import from_array
from torch import Tensor
from torch.nn import functional as F

from depth_jax.camera import SKY, View
from depth_jax.exporting.formats import Run, facts, run_onnx, to_onnx, whole_twin
from depth_jax.io.images import Pixels
from depth_jax.models import TrainedModel
from depth_jax.reference.upsamplers import CSR

Shapes = dict[str, list[int]]

STEPS = {
    "input": "Resize an upright RGB photo to network_size (height, width), with antialiasing. Divide it by 255, "
    "and pass it as float32 (1, 3, height, width).",
    "output": "Each map is (1, height, width). depth is in metres; for a lens of f pixels at `size`, multiply it by "
    f"f / focal. Where there is a sky map above 0.5, depth means nothing, and the library gives {SKY:g} m.",
}


def write(trained: TrainedModel, view: View, path: str, precision: str, photos: Sequence[Pixels]) -> Run:
    """`photos` are at the network's size, and calibrate int8. The result runs the file on a batch of such photos."""
    model = to_onnx(_Network(trained, view).eval(), torch.zeros(1, 3, *view.shape), opset_version=18)
    shapes = {x.name: [side.dim_value for side in x.type.tensor_type.shape.dim] for x in model.graph.value_info}
    _replace_exp(model)
    with mock.patch.dict(os.environ, ORT_DISABLE_TELEMETRY="1"), mock.patch.object(logging.Logger, "warning"):
        from onnxruntime.transformers.onnx_model import OnnxModel

        graph = OnnxModel(_quantized(model, shapes, photos) if precision == "int8" else model)
        if precision == "float16":
            graph.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        _state_sizes(graph.model, shapes)
        graph.prune_graph()
        graph.topological_sort()
    del graph.model.graph.value_info[:]  # Some keep their old type.
    model = onnx.shape_inference.infer_shapes(graph.model)
    own = {key: x for key, x in facts(view).items() if key in ("size", "focal", "focal_assumed", "network_size")}
    onnx.helper.set_model_props(model, {"depth_jax": json.dumps(own | {"precision": precision} | STEPS)})
    Path(path).write_bytes(model.SerializeToString())
    run = run_onnx(path)

    def in_turn(photos: Any) -> dict[str, Any]:
        results = [run(_as_input(photo)) for photo in photos]
        return {name: np.concatenate([maps[name] for maps in results]) for name in results[0]}

    return in_turn


def _as_input(photo: Pixels) -> np.ndarray:
    return np.moveaxis(photo, -1, 0)[None] / np.float32(255)


class _Network(torch.nn.Module):
    """The twin, with no array of more than four axes, which is all that a phone's accelerator has."""

    def __init__(self, trained: TrainedModel, view: View) -> None:
        super().__init__()
        self.whole, self.view = whole_twin(trained, view), view
        for module in self.modules():
            if isinstance(module, torch.nn.PixelShuffle):
                module.forward = lambda x, k=module.upscale_factor: _unroll(_unroll(x, k, 3), k, 2)  # type: ignore
            if isinstance(module, CSR) and module.stretch == "nearest":
                module.forward = lambda x, csr=module: _csr(csr.horizontal(x), csr.vertical(x))  # type: ignore

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return self.view.run(image, self.whole.run)


def _unroll(x: Tensor, k: int, axis: int) -> Tensor:
    """Each run of k channels of one image goes along an axis."""
    shape = [1, x.shape[1] // k, *x.shape[2:]]
    shape[axis] *= k
    return x.reshape(-1, k, *x.shape[2:]).movedim(1, axis).reshape(shape)


def _csr(xh: Tensor, xv: Tensor, k: int = 8) -> Tensor:
    wide, tall = _unroll(xh, k, 3), _unroll(xv, k, 2)
    total = F.interpolate(wide, scale_factor=(k, 1)) + F.interpolate(tall, scale_factor=(1, k))
    return total.clamp(-30, 1).exp()  # With one bound it would be a Min, which Core ML lacks.


def _replace_exp(model: onnx.ModelProto) -> None:
    """Core ML's older format has only Pow."""
    model.graph.initializer.append(from_array(np.array([np.e], np.float32), "e"))
    for node in model.graph.node:
        if node.op_type == "Exp":
            node.op_type, node.input[:] = "Pow", ["e", node.input[0]]


def _state_sizes(model: onnx.ModelProto, shapes: Shapes) -> None:
    """Gives each Resize all its inputs, as constants. One that is left out looks like one of unknown shape."""
    model.graph.initializer.append(from_array(np.zeros(0, np.float32), "nothing"))
    for node in model.graph.node:
        if node.op_type == "Resize":
            model.graph.initializer.append(from_array(np.array(shapes[node.output[0]]), size := f"{node.name}.size"))
            node.input[1:] = "nothing", "nothing", size


def _quantized(model: onnx.ModelProto, shapes: Shapes, photos: Sequence[Pixels]) -> onnx.ModelProto:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        inputs = iter({"image": _as_input(photo)} for photo in photos)

        def get_next(self) -> Any:
            return next(self.inputs, None)

    # The finest maps, at both ends, have few channels and few weights, and would cause most of the loss.
    fine = {name for name, shape in shapes.items() if len(shape) == 4 and shape[2] >= len(photos[0]) / 4}
    options: Any = {
        "op_types_to_quantize": ["Conv", "Clip", "Relu", "MatMul"],
        "nodes_to_exclude": [node.name for node in model.graph.node if node.output[0] in fine],
        "activation_type": quantization.QuantType.QUInt8,
    }
    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_static(model, out := Path(folder, "int8.onnx"), Reader(), per_channel=True, **options)
        return onnx.load(out)
