import os
import subprocess
import sys
from unittest import mock

import cv2
import jax
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from depth_jax import Predictor, UserError
from depth_jax.data import rooms
from depth_jax.io.images import read_photo, upright_size
from depth_jax.models.files import shipped_models

PIXELS = rooms.render(0)[0]


def test_a_path_an_image_and_arrays_give_the_same_metres(tiny, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "room.png")
    expected = tiny(PIXELS)
    assert (expected.depth.shape, expected.depth.dtype, expected.camera.assumed) == ((120, 160), np.float32, True)
    for source in (
        tmp_path / "room.png",
        str(tmp_path / "room.png"),
        Image.fromarray(PIXELS).convert("RGBA"),
        PIXELS / 255,
    ):
        np.testing.assert_array_equal(tiny(source).depth, expected.depth)


def test_a_lens_twice_as_long_puts_the_same_picture_twice_as_far(tiny):
    near, far = tiny(PIXELS, focal=130), tiny(PIXELS, focal=260)
    np.testing.assert_allclose(far.depth, 2 * near.depth, rtol=1e-5)
    assert (far.camera.fx, far.camera.assumed) == (260, False)


def test_exif_gives_the_rotation_and_the_focal_length(tiny, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 26
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "sideways.png", exif=exif)
    result = tiny(tmp_path / "sideways.png")
    assert result.camera.fx == pytest.approx(26 * 200 / 43.267, rel=1e-4)
    np.testing.assert_allclose(result.depth, tiny(PIXELS, result.camera.fx).depth)
    assert tiny(tmp_path / "sideways.png", focal=99).camera.fx == 99


def test_16_bit_grey_is_not_clipped(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(read_photo(tmp_path / "deep.png").pixels[..., 1], PIXELS[..., 0])


@pytest.mark.parametrize(
    ("array", "message"),
    [(PIXELS.transpose(2, 0, 1), "channels last"), (PIXELS * 1.0, "floats from 0 to 1"), (PIXELS[:0], "shape")],
)
def test_an_ambiguous_array_is_refused(tiny, array, message):
    with pytest.raises(UserError, match=message):
        tiny(array)


def test_the_pure_function_matches_the_call_and_has_gradients(tiny):
    def total(images):
        depth = tiny.apply(images, focal=150.0)
        return depth.sum(), depth

    cotangent, depth = jax.jit(jax.grad(total, has_aux=True))(PIXELS[None] / 255)
    np.testing.assert_allclose(depth[0], tiny(PIXELS, 150).depth, rtol=0.02)  # The call rounds its resize to 8 bits.
    assert np.isfinite(cotangent).all() and cotangent.any()


def test_the_default_path_runs_every_convolution_as_a_cpu_kernel(tiny):
    text = jax.jit(tiny.apply).lower(PIXELS[None]).as_text()
    assert all(f"depth_ops.cpu.{kernel}" in text for kernel in ("dense", "separable", "passes"))
    assert "stablehlo.convolution" not in text
    np.testing.assert_allclose(tiny(PIXELS).depth, Predictor.load("indoor-tiny", path="plain")(PIXELS).depth, rtol=1e-4)


def test_weights_compiled_in_give_the_same_depth(tiny, monkeypatch):
    monkeypatch.setattr("depth_jax.runtime.is_cuda", lambda: True)
    monkeypatch.setattr("depth_jax.runtime.is_ampere_or_later", lambda: False)
    monkeypatch.setattr("depth_jax.runtime.COMMAND_BUFFERS", {})
    np.testing.assert_allclose(Predictor.load("indoor-tiny")(PIXELS).depth, tiny(PIXELS).depth, rtol=1e-4)


def test_the_command_writes_metres_and_a_picture_and_carries_on_past_a_bad_file(cli, folder, tiny, tmp_path):
    (folder / "rgb/0002.png").write_bytes((folder / "rgb/0002.png").read_bytes()[:2000])
    result = cli("predict", folder / "rgb", "--model", "indoor-tiny", "--out", tmp_path / "out")
    assert result.refused("0002.png", "not a readable image")
    assert "5 of 6" in result.out and "assumed" in result.out
    assert len(list(tmp_path.glob("out/0*"))) == 10
    np.testing.assert_array_equal(np.load(tmp_path / "out/0001.npy"), tiny(PIXELS).depth)
    assert Image.open(tmp_path / "out/0001_color.png").width == 160


def test_no_output_replaces_an_input_or_another_output(cli, folder, tmp_path):
    (folder / "rgb/0001_color.png").write_bytes(b"precious")
    assert cli("predict", folder / "rgb", "--out", folder / "rgb").refused("0001_color.png", "would replace the input")
    Image.fromarray(PIXELS).save(folder / "rgb/0002.jpg")
    inputs = (folder / name for name in ("rgb/0002.jpg", "rgb/0002.png", "rgb/0003.png", "depth/0003.png"))
    assert cli("predict", *inputs, "--model", "indoor-tiny", "--save", "npy", "--out", tmp_path / "out").status == 0
    assert {path.stem for path in tmp_path.glob("out/*.npy")} == {"0002_jpg", "0002_png", "rgb_0003", "depth_0003"}


def test_an_enormous_photo_is_refused_from_its_header(cli, tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(tmp_path / "huge.bmp")
    with (tmp_path / "huge.bmp").open("r+b") as file:
        file.seek(18)
        file.write(np.int32([17_000, 16_000]).tobytes())
    predict = "predict", tmp_path / "huge.bmp", "--model", "indoor-tiny", "--out", tmp_path
    assert cli(*predict).refused("PIL.Image.MAX_IMAGE_PIXELS")  # A host program's own limit holds.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert cli(*predict).refused("256 megapixels")


def test_a_sliver_of_a_photo_is_drawn_in_little_memory_or_refused(cli, tmp_path):
    for width in (60_000, 200_000):
        Image.new("RGB", (width, 1)).save(tmp_path / f"{width}.png")
    assert cli("predict", tmp_path, "--model", "indoor-tiny", "--out", tmp_path / "out").refused("200000", "65,535")
    assert Image.open(tmp_path / "out/60000_color.png").size == (60_000, 21)


def test_a_first_use_with_no_network_fails_without_waiting(monkeypatch):
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", mock.Mock(side_effect=ConnectionError))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download := mock.Mock())
    with pytest.raises(UserError, match="needs the network once"):
        Predictor.load("hf:owner/repo")
    assert not download.called  # It is what would retry.


def test_a_batch_gives_each_images_own_result(tiny):
    images = np.stack([PIXELS, PIXELS[:, ::-1]])
    for batch in (images, [Image.fromarray(images[0]), images[1] / 255]):
        np.testing.assert_array_equal([result.depth for result in tiny(batch)], [tiny(x).depth for x in images])


def test_a_long_list_of_mixed_shapes_runs_in_batches_and_in_order(tiny, monkeypatch):
    monkeypatch.setattr(tiny, "batch_size", 2)
    monkeypatch.setattr(tiny, "_compiled", compiled := mock.Mock(wraps=tiny._compiled))
    photos = [np.roll(PIXELS, 7 * index, axis=1)[:, : 90 if index % 5 == 0 else None] for index in range(17)]
    results = tiny(photos)
    assert {len(call.args[0]["image"]) for call in compiled.call_args_list} == {2} and compiled.call_count < 17
    for photo, result in zip(photos, results, strict=True):
        np.testing.assert_allclose(result.depth, tiny(photo).depth, rtol=1e-4)
    compiled.side_effect = MemoryError
    with pytest.raises(MemoryError):  # Every thread that waits on a batch hears of it.
        tiny(photos)


def test_an_accelerators_batches_are_spread_over_its_devices():
    script = """
import jax, numpy as np
from depth_jax import Predictor
from depth_jax.inference import batching
photos = np.random.default_rng(0).integers(0, 256, (16, 20, 30, 3), np.uint8)
jax.default_backend, batching.best_batch = lambda: "gpu", lambda: 2
predictor = Predictor.load("indoor-tiny")
assert predictor.batched(16).network({"image": np.zeros((2, 224, 352, 3), np.uint8)})["depth"].sharding.num_devices == 2
np.testing.assert_allclose(predictor(photos)[5].depth, predictor(photos[5]).depth, rtol=1e-4)
"""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)


def test_heic_and_16_bit_copies_give_the_8_bit_photos_depth(tiny, tmp_path):
    pillow_heif.from_pillow(Image.fromarray(PIXELS)).save(tmp_path / "room.HEIC", quality=100)
    cv2.imwrite(str(tmp_path / "deep.png"), PIXELS[..., ::-1] * np.uint16(257))
    np.testing.assert_array_equal(tiny(tmp_path / "deep.png").depth, tiny(PIXELS).depth)
    assert np.abs(read_photo(tmp_path / "room.HEIC").pixels - np.int16(PIXELS)).mean() < 3


def test_a_model_loads_from_the_hub(monkeypatch):
    files = {("owner/repo", "model.safetensors", "v2"): shipped_models()["indoor-tiny"]}
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repo, name, revision: files[repo, name, revision])
    assert Predictor.load("hf:owner/repo@v2").framing.size == (256, 320)


def test_bad_arguments_are_named_before_a_model_loads(cli, folder, tmp_path):
    (tmp_path / "empty").mkdir()
    common = "--out", tmp_path, "--model", "never-loaded"
    assert cli("predict", tmp_path / "gone.jpg", *common).refused("gone.jpg", "does not exist")
    assert cli("predict", tmp_path / "empty", *common).refused("no photos")
    assert cli("predict", folder / "rgb", "--save", "gif", *common).refused("gif", "npy")
    assert cli("predict", folder / "rgb", "--focal", "0", *common).refused("above 0")
    assert cli("predict", folder / "rgb", "--intrinsics", "1,2", *common).refused("--intrinsics")


def test_every_kind_of_real_image_file_gives_upright_finite_depth(real_data, tiny):
    paths = [path for path in (real_data / "images").glob("*/*") if path.suffix in (".png", ".jpg", ".webp")]
    depths = {path.name: result.depth for path, result in zip(paths, tiny(paths), strict=True)}
    assert len(depths) > 160 and all(np.isfinite(x).all() and x.min() > 0 for x in depths.values())
    assert all(depths[path.name].shape == upright_size(Image.open(path)) for path in paths)
    for turned in ("Landscape_3.jpg", "Landscape_6.jpg"):  # Each has its own digit painted on it.
        assert np.median(np.abs(np.log(depths[turned] / depths["Landscape_1.jpg"]))) < 0.05


def test_indoor_base_gives_metres_for_another_camera(real_data, hub):
    folder = real_data / "other-cameras/tum-2"
    truth = np.float32(Image.open(folder / "depth.png")) / 5000
    depth = Predictor.load("indoor-base")(folder / "rgb.png", 521).depth
    assert np.median(np.abs(np.log(depth[truth > 0] / truth[truth > 0]))) < 0.15
