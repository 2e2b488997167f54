import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from depth_jax.data import rooms
from depth_jax.inference import exporting
from depth_jax.io.images import resize_photo
from depth_jax.resampling import resample

PHOTO = resize_photo(rooms.render(0)[0], (480, 640))


@pytest.mark.parametrize("seed", range(20))
def test_the_exported_resize_is_pillows_to_the_last_level(seed):
    rng = np.random.default_rng(seed)
    old, new = (tuple(rng.integers(1, 200, 2).tolist()) for _ in range(2))
    image = rng.integers(0, 256, (*old, 3), np.uint8)
    np.testing.assert_array_equal(resample(np.int32(image[None]), new)[0], resize_photo(image, new))


def test_the_docs_onnx_example_matches_the_predictor_without_jax(cli, tiny, tmp_path):
    assert "assumed" in cli("export", "--model", "indoor-tiny", "--format", "onnx", "--out", tmp_path / "tiny.onnx").out
    Image.fromarray(PHOTO).save(tmp_path / "room.jpg")
    page = (Path(__file__).parents[3] / "docs/exporting.md").read_text()
    script = "import sys; sys.modules.update(jax=None, torch=None, depth_jax=None)\n"
    script += re.search(r"```py\n(.*?)```", page, re.DOTALL)[1] + "np.save('depth.npy', depth)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "depth.npy"), tiny(tmp_path / "room.jpg").depth, rtol=1e-3)
    assert str(Path.cwd()).encode() not in (tmp_path / "tiny.onnx").read_bytes()


def test_stablehlo_takes_any_batch_at_the_stated_focal_length(cli, tiny, tmp_path):
    options = "--format", "stablehlo", "--size", "120x90", "--focal", 140, "--out", tmp_path / "model"
    assert "120x90 photos with a focal length of 140.0" in cli("export", "--model", "indoor-tiny", *options).out
    depth = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes())).call(PHOTO[None, :120, :90])
    np.testing.assert_allclose(depth[0], tiny(PHOTO[:120, :90], 140).depth, rtol=1e-4)


@pytest.mark.parametrize("kind", ["safetensors", "torch"])
def test_an_export_that_differs_is_not_written(cli, tmp_path, monkeypatch, kind):
    command = "export", "--model", "indoor-tiny", "--format", kind, "--out"
    assert cli(*command, tmp_path / "good").status == 0
    write, *needs = exporting.FORMATS[kind]
    monkeypatch.setitem(exporting.FORMATS, kind, (lambda *a: lambda x: 1.01 * np.asarray(write(*a)(x)), *needs))
    assert cli(*command, tmp_path / "bad").refused("differs")
    assert {path.name for path in tmp_path.iterdir()} == {"good", ".depth-jax.jsonl"}
