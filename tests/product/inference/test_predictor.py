import jax
import numpy as np
import pytest
from PIL import ExifTags, Image

from depth_jax import Predictor, UserError
from depth_jax.data import rooms
from depth_jax.images import read_photo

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

    slope, depth = jax.jit(jax.grad(total, has_aux=True))(PIXELS[None] / 255)
    np.testing.assert_allclose(depth[0], tiny(PIXELS, 150).depth, rtol=0.02)  # The call rounds its resize to 8 bits.
    assert np.isfinite(slope).all() and slope.any()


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
    assert len(list((tmp_path / "out").iterdir())) == 10
    np.testing.assert_array_equal(np.load(tmp_path / "out/0001.npy"), tiny(PIXELS).depth)
    assert Image.open(tmp_path / "out/0001_color.png").width == 160


def test_no_output_replaces_an_input_or_another_output(cli, folder, tmp_path):
    (folder / "rgb/0001_color.png").write_bytes(b"precious")
    assert cli("predict", folder / "rgb", "--out", folder / "rgb").refused("0001_color.png", "would replace the input")
    assert cli("predict", folder / "rgb", folder / "depth", "--out", tmp_path).refused("would replace the output")


def test_bad_arguments_are_named_before_a_model_loads(cli, folder, tmp_path):
    (tmp_path / "empty").mkdir()
    common = "--out", tmp_path, "--model", "never-loaded"
    assert cli("predict", tmp_path / "gone.jpg", *common).refused("gone.jpg", "does not exist")
    assert cli("predict", tmp_path / "empty", *common).refused("no photos")
    assert cli("predict", folder / "rgb", "--save", "gif", *common).refused("gif", "npy")
    assert cli("predict", folder / "rgb", "--focal", "0", *common).refused("above 0")
    assert cli("predict", folder / "rgb", "--intrinsics", "1,2", *common).refused("--intrinsics")


def test_every_kind_of_real_image_file_is_read(real_data):
    paths = [path for path in (real_data / "images").glob("*/*") if path.suffix in (".png", ".jpg", ".webp")]
    assert len(paths) > 100
    assert all(read_photo(path).pixels.shape[2] == 3 for path in paths)


def test_indoor_base_gives_metres_for_another_camera(real_data, hub):
    folder = real_data / "other-cameras/tum-2"
    truth, depth = np.float32(Image.open(folder / "depth.png")) / 5000, Predictor.load()(folder / "rgb.png", 521).depth
    assert np.median(np.abs(np.log(depth[truth > 0] / truth[truth > 0]))) < 0.15
