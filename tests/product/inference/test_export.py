import errno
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


def assert_agree(found, expected):
    """Each library rounds the odd resized pixel another way."""
    assert np.sqrt(np.mean(np.square(found / expected - 1))) < 1e-3


def test_the_default_model_exports_to_onnx(cli, hub, tmp_path):
    import onnxruntime

    assert cli("export", "--format", "onnx", "--size", "240x320", "--out", tmp_path / "base.onnx").status == 0
    (depth,) = onnxruntime.InferenceSession(tmp_path / "base.onnx").run(["depth"], {"image": PHOTO[None, ::2, ::2]})
    assert_agree(depth[0], Predictor.load()(PHOTO[::2, ::2]).depth)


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


def test_a_full_disk_is_named_and_leaves_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "write_bytes", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert cli("export", "--model", "indoor-tiny", "--format", "torch", "--out", tmp_path / "x").refused("No space")
    assert not list(tmp_path.iterdir())
