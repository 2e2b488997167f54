import errno
import json
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from PIL import Image

from depth_jax import Predictor, exporting
from depth_jax.data import rooms
from depth_jax.io.images import resize_photo

PHOTO = resize_photo(rooms.render(0)[0], (480, 640))


def assert_agree(found, expected, tolerance=1e-3):
    """Each library rounds the odd resized pixel another way."""
    assert np.sqrt(np.mean(np.square(found / expected - 1))) < tolerance


def test_the_default_model_exports_to_onnx(cli, hub, tmp_path):
    import onnxruntime

    assert cli("export", "--format", "onnx", "--size", "240x320", "--out", tmp_path / "base.onnx").status == 0
    (depth,) = onnxruntime.InferenceSession(tmp_path / "base.onnx").run(["depth"], {"image": PHOTO[None, ::2, ::2]})
    assert_agree(depth[0], Predictor.load()(PHOTO[::2, ::2]).depth, 5e-3)


def test_the_docs_onnx_example_matches_the_predictor_without_jax(cli, tiny, tmp_path):
    assert "assumed" in cli("export", "--model", "indoor-tiny", "--format", "onnx", "--out", tmp_path / "tiny.onnx").out
    Image.fromarray(PHOTO).save(tmp_path / "room.jpg")
    page = (Path(__file__).parents[3] / "docs/exporting.md").read_text()
    script = "import sys; sys.modules.update(jax=None, torch=None, depth_jax=None)\n"
    script += re.search(r"```py\n(.*?)```", page, re.DOTALL)[1] + "np.save('depth.npy', depth)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_agree(np.load(tmp_path / "depth.npy"), tiny(tmp_path / "room.jpg").depth)
    assert str(Path.cwd()).encode() not in (tmp_path / "tiny.onnx").read_bytes()


def test_stablehlo_takes_any_batch_at_the_stated_focal_length(cli, tiny, tmp_path):
    options = "--format", "stablehlo", "--size", "120x90", "--focal", 140, "--out", tmp_path / "model"
    assert "120x90 photos with a focal length of 140.0" in cli("export", "--model", "indoor-tiny", *options).out
    depth = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes())).call(PHOTO[None, :120, :90])
    assert_agree(depth[0], tiny(PHOTO[:120, :90], 140).depth)


@pytest.mark.parametrize("kind", ["safetensors", "torch"])
def test_an_export_that_differs_is_not_written(cli, tmp_path, monkeypatch, kind):
    command = "export", "--model", "indoor-tiny", "--format", kind, "--out"
    assert cli(*command, tmp_path / "good").status == 0
    write, *needs = exporting.FORMATS[kind]
    monkeypatch.setitem(exporting.FORMATS, kind, (lambda *a: lambda x: {"depth": 1.01 * write(*a)(x)["depth"]}, *needs))
    assert cli(*command, tmp_path / "bad").refused("differs")
    assert {path.name for path in tmp_path.iterdir()} == {"good", ".depth-jax.jsonl"}


def test_a_portable_file_goes_whole_to_a_phones_accelerator_and_runs_in_opencv(cli, tmp_path):
    import cv2
    import onnx
    from onnxruntime.tools.mobile_helpers import usability_checker as checker

    path = tmp_path / "tiny.onnx"
    assert (
        cli("export", "--model", "indoor-tiny", "--format", "onnx", "--portable", "--focal", 400, "--out", path).status
        == 0
    )
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    formats = "coreml_supported_mlprogram_ops.md", "coreml_supported_neuralnetwork_ops.md"
    results = [checker.check_coreml_partitions(model, True, name) for name in formats]
    for found in (checker.check_nnapi_partitions(model, True), *results):
        assert (found.num_partitions, found.num_supported_nodes) == (1, found.num_nodes)
    size = json.loads(model.metadata_props[0].value)["network_size"]
    net = cv2.dnn.readNet(str(path))
    net.setInput(np.moveaxis(resize_photo(PHOTO, size), -1, 0)[None] / np.float32(255))
    assert_agree(
        cv2.resize(net.forward("depth").squeeze(), (640, 480)), Predictor.load("indoor-tiny")(PHOTO, 400).depth
    )


def test_lower_precisions_are_smaller_and_say_what_they_lost(cli, tmp_path):
    for seed in range(12):
        Image.fromarray(rooms.render(seed)[0]).save(tmp_path / f"{seed}.png")
    command = "export", "--model", "indoor-tiny", "--format", "onnx", "--out", tmp_path / "x.onnx", "--precision"
    assert cli(*command, "int8").refused("--portable") and cli(*command, "int8", "--portable").refused("--photos")
    for precision, megabytes, most in (("float16", 5.6, 0.5), ("int8", 4, 4)):
        out = cli(*command, precision, "--portable", "--photos", tmp_path).out
        assert 0 < float(re.search(r"moves depth by ([\d.]+)%", out)[1]) < most
        assert (tmp_path / "x.onnx").stat().st_size < megabytes * 1e6


def test_a_full_disk_is_named_and_leaves_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "write_bytes", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert cli("export", "--model", "indoor-tiny", "--format", "torch", "--out", tmp_path / "x").refused("No space")
    assert not list(tmp_path.iterdir())
