import cv2
import numpy as np
import pytest

from depth_jax.data import rooms
from depth_jax.inference.smoothing import Smoother
from depth_jax.inference.video import Video

PHOTO, DEPTH = rooms.render(0)


@pytest.fixture
def clip(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 12.5, (128, 96))
    for shift in range(12):
        writer.write(PHOTO[:96, shift : shift + 128, ::-1].copy())
    writer.release()
    return tmp_path / "clip.avi"


def test_a_video_keeps_its_frames_and_rate(cli, clip, tiny, tmp_path):
    out = tmp_path / "out"
    assert cli("predict", clip, "--model", "indoor-tiny", "--out", out, "--save", "color,npy,png16").status == 0
    with Video(clip) as source, Video(out / "clip_color.mp4") as picture:
        np.testing.assert_array_equal(np.load(out / "clip.npy"), [tiny(frame).depth for frame in source])
        assert (picture.rate, picture.count) == (12.5, 12)
        bars = np.float32([frame[-12:] for frame in picture])
    assert np.abs(bars - bars[0]).mean() < 2 and len(list(out.glob("clip_depth/*.png"))) == 12


def test_a_damaged_video_is_named_and_leaves_nothing_half_written(cli, clip, tmp_path):
    for length in (clip.stat().st_size // 2, 50):
        clip.write_bytes(clip.read_bytes()[:length])
        assert cli("predict", clip, "--model", "indoor-tiny", "--out", tmp_path / "out").refused("clip.avi")
        assert not list(tmp_path.glob("out/*"))


def test_smoothing_steadies_a_moving_scene_and_forgets_at_a_cut():
    rng, smooth, errors = np.random.default_rng(0), Smoother(), []
    for shift in range(0, 32, 2):
        photo, depth = (np.ascontiguousarray(x[:, shift : shift + 128]) for x in (PHOTO, DEPTH))
        noisy = np.float32(depth * np.exp(0.04 * rng.choice([-1, 1])))
        errors.append(np.abs(np.log(smooth(photo, noisy) / depth)).mean())
    assert np.mean(errors[4:]) < 0.025
    photo, depth = (np.ascontiguousarray(x[:, :128]) for x in rooms.render(1))
    assert np.abs(np.log(smooth(photo, depth) / depth)).mean() < 0.005
