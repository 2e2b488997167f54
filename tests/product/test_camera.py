import dataclasses
import math

import numpy as np
import pytest

from depth_jax.camera import Camera, Framing, View

FRAME = (480, 640)
KINECT = Camera.centred(520.0, FRAME)
WHOLE = Framing.of(KINECT, FRAME, (384, 512), (1.0, 1.0))


@pytest.mark.parametrize(
    ("size", "shape"),
    [((3024, 4032), (384, 512)), ((4032, 3024), (512, 384)), ((1080, 1920), (320, 576)), ((9, 9), (448, 448))],
)
def test_common_photos_get_an_input_of_their_own_proportions(size, shape):
    assert View.of(WHOLE, size, WHOLE.assumed_camera(size)).shape == shape


def test_any_photo_gets_one_of_a_few_shapes_of_about_the_training_area():
    sizes = np.exp(np.random.default_rng(0).uniform(0, 9, (300, 2))).astype(int).tolist()
    shapes = {View.of(WHOLE, size, WHOLE.assumed_camera(size)).shape for size in sizes}
    assert len(shapes) == 9
    assert all(h % 32 == w % 32 == 0 and 0.85 < h * w / (384 * 512) < 1.15 for h, w in shapes)


@pytest.mark.parametrize(("size", "focal", "scale"), [(FRAME, 520, 1), ((960, 1280), 1040, 1), ((384, 512), 520, 1.25)])
def test_depth_scales_with_the_focal_length_at_the_input(size, focal, scale):
    assert View.of(WHOLE, size, Camera.centred(focal, size)).scale == pytest.approx(scale)


def test_each_shape_has_its_own_gain():
    framing, portrait = dataclasses.replace(WHOLE, gains=(1, 1, 0.9, 1, 1, 1, 1, 1, 1)), FRAME[::-1]
    assert View.of(framing, FRAME, KINECT).scale == pytest.approx(1)
    assert View.of(framing, portrait, Camera.centred(520.0, portrait)).scale == pytest.approx(0.9)


def test_a_model_trained_on_squashed_crops_is_shown_photos_squashed_alike():
    paper = Framing.of(Camera(518.8579, 519.4696, 325.6, 253.7), FRAME, (224, 224), (0.9125, 0.9125))
    assert (paper.fx, paper.fy) == pytest.approx((198.9, 265.8), abs=0.2)
    assert View.of(paper, FRAME, KINECT).shape == (224, 224)
    assert View.of(paper, FRAME, paper.assumed_camera(FRAME)).scale == pytest.approx(0.9125)


def test_a_model_that_knows_no_camera_is_not_corrected_by_a_guess():
    framing = Framing.of(Camera.centred(512.0, FRAME, assumed=True), FRAME, (384, 512), (1.0, 1.0))
    assert View.of(framing, FRAME, Camera.centred(900.0, FRAME)).scale == pytest.approx(1)


@pytest.mark.parametrize("focal", [0, -1, math.nan, math.inf])
def test_an_impossible_focal_length_is_refused(focal):
    with pytest.raises(ValueError, match="fx"):
        Camera.centred(focal, FRAME)
