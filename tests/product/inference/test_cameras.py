"""A wrong camera is a wrong distance, so it is refused or put right."""

import dataclasses

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from depth_jax import Camera, UserError
from depth_jax.camera import fit_camera
from depth_jax.data import rooms
from depth_jax.io.images import read_photo
from depth_jax.models.files import TrainedModel

PIXELS, TINY = rooms.render(0)[0], ("--model", "indoor-tiny")
LENS = {Base.FocalLength: 24.0, Base.FocalPlaneXResolution: 6000 / 3.6, Base.FocalPlaneResolutionUnit: 3}


def recorded(width, height):
    return {Base.ExifImageWidth: width, Base.ExifImageHeight: height}


@pytest.mark.parametrize(
    ("tags", "size", "focal"),
    [
        (LENS | recorded(6000, 4000), (150, 100), 100),  # Shrunk by a tool that leaves EXIF alone.
        (LENS | recorded(6000, 4000), (100, 150), 100),
        (LENS | recorded(150, 100), (150, 100), None),  # By an editor that rewrites the size.
        (LENS | recorded(3000, 2000), (150, 100), None),
        (LENS | recorded(6000, 4000), (100, 100), None),  # Cropped.
        ({Base.FocalLengthIn35mmFilm: 26} | recorded(4000, 3000), (160, 120), 26 * 200 / 43.267),
        ({Base.FocalLengthIn35mmFilm: 26} | recorded(4000, 3000), (160, 60), None),
        ({Base.FocalLengthIn35mmFilm: 4}, (160, 120), None),  # The lens's own length, in the wrong tag.
    ],
)
def test_exif_is_trusted_only_where_it_still_describes_the_photo(tmp_path, tags, size, focal):
    exif = Image.Exif()
    exif.get_ifd(IFD.Exif).update(tags)
    Image.new("RGB", size).save(tmp_path / "photo.jpg", exif=exif)
    assert read_photo(tmp_path / "photo.jpg").focal == (focal and pytest.approx(focal, rel=1e-3))


@pytest.mark.parametrize(
    "given",
    [
        Camera(130, 131, 79.5, 59.5),
        Camera(520, 524, 319.5, 239.5, size=(480, 640)),
        (130, 131, 79.5, 59.5),
        [520, 524, 319.5, 239.5, 640, 480],
        np.array([[130, 0, 79.5], [0, 131, 59.5], [0, 0, 1]]),
    ],
)
def test_every_form_of_one_camera_gives_the_same_metres(tiny, given):
    result = tiny(PIXELS, camera=given)
    assert result.camera == Camera(130, 131, 79.5, 59.5)
    np.testing.assert_array_equal(result.depth, tiny(PIXELS, camera=result.camera).depth)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"focal": 4.2}, "millimetres, normalised"),
        ({"focal": "wide"}, "26mm"),
        ({"camera": (0.81, 1.08, 0.5, 0.5)}, "normalised"),
        ({"camera": (520, 520, 320, 240)}, "calibrated at"),
        ({"camera": Camera(520, 520, 320, 180, size=(360, 640))}, "640 wide and 360 high"),
        ({"camera": np.array([[130, 0, 80], [0, 130, 60], [0, 0, 1]]).T}, "the matrix"),
        ({"camera": "kinect"}, "expected a Camera"),
    ],
)
def test_a_camera_that_cannot_be_the_photos_is_refused(tiny, options, message):
    with pytest.raises(UserError, match=message):
        tiny(PIXELS, **options)


@pytest.mark.parametrize("seed", range(20))
def test_a_camera_that_states_its_size_sees_the_same_rays_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    (height, width), factor = rng.integers(50, 200, 2).tolist(), int(rng.integers(2, 9))
    camera = Camera(*rng.uniform(100, 400, 2), *rng.uniform(0, 50, 2), size=(height, width))  # A real crop's.
    larger = fit_camera(camera, (factor * height, factor * width))
    assert (larger.cx + 0.5) / larger.fx == pytest.approx((camera.cx + 0.5) / camera.fx)
    assert larger.fy == pytest.approx(factor * camera.fy)


def test_the_command_says_which_focal_length_it_used(cli, tmp_path):
    Image.fromarray(PIXELS).resize((640, 480)).save(tmp_path / "room.png")
    predict = "predict", tmp_path / "room.png", "--save", "npy", "--out", tmp_path / "out"
    assert cli(*predict, *TINY, "--focal", "26").refused("millimetres", "26mm")
    assert "480.7 pixels, from --focal" in cli(*predict, *TINY, "--focal", "26mm").out
    assert "520.0 pixels, from --intrinsics" in cli(*predict, *TINY, "--intrinsics", "130,130,80,60,160,120").out
    assert "assumed: 519." in cli(*predict, *TINY).out

    trained = TrainedModel.load("indoor-tiny")
    dataclasses.replace(trained, framing=dataclasses.replace(trained.framing, calibrated=False)).save(tmp_path / "m")
    assert "cannot follow" in cli(*predict, "--model", tmp_path / "m", "--focal", 600).out


@pytest.mark.parametrize("images", [np.float32(PIXELS), PIXELS.transpose(2, 0, 1) / 255, np.int32(PIXELS)])
def test_the_pure_function_refuses_what_is_not_a_batch_of_photos(tiny, images):
    with pytest.raises(UserError, match=r"0 to 1|channels last"):
        tiny.apply(images[None])
