import dataclasses
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from depth_jax import Camera, Prediction, UserError
from depth_jax.camera import View
from depth_jax.data import rooms
from depth_jax.inference.shots import Shot
from depth_jax.inference.streaming import Stream
from depth_jax.io.images import resize_photo
from depth_jax.io.video import video_writer

PHOTO, DEPTH = rooms.render(0)


def shot(photo, depth):
    view = View(depth.shape, rooms.CAMERA, depth.shape, (130, 130), 1.0)
    return Shot(photo, np.ascontiguousarray(photo), view, 0, {"depth": np.float32(depth)})


def test_it_steadies_a_moving_scene_and_forgets_at_a_cut():
    rng, stream, errors = np.random.default_rng(0), Stream(None), []
    for shift in range(0, 32, 2):
        photo, depth = (x[:, shift : shift + 128] for x in (PHOTO, DEPTH))
        errors.append(
            np.abs(np.log(stream.follow(shot(photo, depth * np.exp(0.04 * rng.choice([-1, 1])))).depth / depth))
        )
    assert np.mean(errors[4:]) < 0.025
    photo, depth = (x[:, :128] for x in rooms.render(1))
    np.testing.assert_allclose(stream.follow(shot(photo, depth)).depth, depth, 1e-6)


@pytest.mark.parametrize("smooth", [False, True])
def test_it_carries_a_known_scale_through_dropouts_and_exposure_but_not_a_cut(tiny, smooth):
    stream, frames = tiny.stream(size=(120, 128), smooth=smooth), [PHOTO[:, i : i + 128] for i in range(0, 24, 3)]
    stream(frames[0], known=2 * tiny(frames[0]).depth)
    for index, frame in enumerate(frames[1:]):
        frame = np.uint8(0.8 * frame) if index > 3 else frame
        result = stream(frame, known=np.zeros((8, 8)) if index == 2 else None)
        assert np.median(result.depth / tiny(frame).depth) == pytest.approx(2, rel=0.1)
    other = rooms.render(1)[0][:, :128]
    np.testing.assert_allclose(stream(other).depth, tiny(other).depth, 1e-5)


def test_nothing_compiles_after_it_is_made(tiny, caplog):
    import jax

    stream, frame = tiny.stream(400, size=(320, 240)), resize_photo(PHOTO, (320, 240))
    with jax.log_compiles():
        for known in (None, np.ones((8, 8)), np.ones((320, 240))):
            stream(frame, known)
    assert not caplog.records


WALL = Prediction(np.full((5, 7), 2, np.float32), Camera.centred(2.0, (5, 7)))


@pytest.mark.parametrize(
    ("axes", "top_left"), [("optical", (-3, -2, 2)), ("viewer", (-3, 2, -2)), ("robot", (2, 3, 2))]
)
def test_axes(axes, top_left):
    assert WALL.points(axes)[0, 0].tolist() == list(top_left)


def test_a_pose_is_a_matrix_or_a_quaternion_and_must_be_rigid():
    left_turn = np.array([[0, -1, 0, 10], [1, 0, 0, 20], [0, 0, 1, 1], [0, 0, 0, 1]])
    for pose in (left_turn, left_turn[:3], (10, 20, 1, 0, 0, 0.5**0.5, 0.5**0.5)):
        np.testing.assert_allclose(WALL.points("robot", pose)[2, 3], (10, 22, 1), atol=1e-6)
    for pose in (left_turn.T, 2 * left_turn, np.diag([1, 1, -1, 1]), (1, 2, 3), (0, 0, 0, 1, 1, 1, 1), "here"):
        with pytest.raises(UserError, match="pose"):
            WALL.points(pose=pose)


def test_the_sky_and_doubtful_pixels_are_not_trusted():
    maps = {"sky": np.float32(np.arange(5) < 1)[:, None] * np.ones(7), "error": np.ones((5, 1)) * np.arange(7) / 10}
    assert dataclasses.replace(WALL, maps=maps).trusted(0.25).sum() == 4 * 3
    with pytest.raises(UserError, match="no error map"):
        WALL.trusted(0.25)


def test_the_command_writes_the_points_and_the_mask_that_python_gives(cli, tiny, tmp_path):
    from PIL import Image

    Image.fromarray(PHOTO).save(tmp_path / "a.png")
    np.savetxt(tmp_path / "pose.txt", pose := np.eye(4) + np.eye(4, k=3) * 5)
    options = "--model", "indoor-tiny", "--out", tmp_path / "out", "--axes", "robot", "--pose", tmp_path / "pose.txt"
    assert cli("predict", tmp_path / "a.png", *options).refused("--axes", "ply")
    assert cli("predict", tmp_path / "a.png", *options, "--save", "ply,mask").status == 0
    result, body = tiny(PHOTO), (tmp_path / "out/a.ply").read_bytes().partition(b"end_header\n")[2]
    assert (np.asarray(Image.open(tmp_path / "out/a_mask.png")) == 255 * result.trusted()).all()
    found = np.frombuffer(body, [("position", "<f4", 3), ("color", "u1", 3)])["position"]
    np.testing.assert_allclose(found, result.points("robot", pose)[result.trusted()], atol=1e-5)


def test_the_camera_loop_runs_on_a_video(tmp_path, monkeypatch, capsys):
    with video_writer(tmp_path / "clip.mp4", 25) as write:
        for index in range(3):
            write(resize_photo(PHOTO, (480, 640)), index / 25)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "clip.mp4"), "--focal", "520"])
    runpy.run_path(str(Path(__file__).parents[3] / "examples/camera_loop.py"), run_name="__main__")
    assert capsys.readouterr().out.count("m ahead") == 3
