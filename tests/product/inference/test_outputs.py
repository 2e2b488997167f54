import jax
import numpy as np
import pytest
from PIL import Image

from depth_jax import Camera, Predictor, unproject
from depth_jax.inference import outputs, refining
from depth_jax.inference.predictor import Prediction
from depth_jax.io.images import resize_photo, resize_prediction

CAMERA, SIZE = Camera(300.0, 300.0, 150.0, 110.0), (240, 320)
PHOTO = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)


def read_ply(path):
    header, _, body = path.read_bytes().partition(b"end_header\n")
    points = np.frombuffer(body, [("position", "<f4", 3), ("color", "u1", 3)])
    assert f"element vertex {len(points)}\n".encode() in header
    return points


@pytest.mark.parametrize(("farthest", "scale"), [(9.0, 1000), (65.6, 100), (7000.0, 1)])
def test_a_16_bit_png_records_its_scale_and_cannot_wrap(tmp_path, farthest, scale):
    depth = np.float32([[1e-3, 2.5, farthest]])
    outputs.save_png16(tmp_path / "depth.png", Prediction(depth, None), None)
    image = Image.open(tmp_path / "depth.png")
    assert float(image.text["depth_scale"]) == scale and np.asarray(image).min() > 0
    np.testing.assert_allclose(np.asarray(image) / scale, depth, atol=1 / scale)


def test_a_16_bit_png_takes_the_scale_that_is_asked_for(cli, folder, tiny, tmp_path):
    photo, options = folder / "rgb/0001.png", ("--model", "indoor-tiny", "--save", "png16", "--out", tmp_path / "out")
    assert cli("predict", photo, *options, "--depth-scale", 5000).status == 0
    levels = np.asarray(Image.open(tmp_path / "out/0001_depth.png"))
    np.testing.assert_allclose(levels / 5000, tiny(photo).depth, atol=1.1e-4)
    outputs.save_png16(tmp_path / "far.png", Prediction(np.float32([[2, 20]]), None), None, 5000)
    assert np.asarray(Image.open(tmp_path / "far.png")).tolist() == [[10_000, 0]]


def test_a_floor_stays_in_a_point_cloud_however_low_the_camera(tmp_path):
    rows = np.indices(SIZE)[0] - CAMERA.cy
    depth = np.float32(np.minimum(0.3 * CAMERA.fy / np.maximum(rows, 1e-3), 12))
    outputs.save_ply(tmp_path / "cloud.ply", Prediction(depth, CAMERA), PHOTO)
    _, y, z = read_ply(tmp_path / "cloud.ply")["position"].T
    assert (np.isclose(y, -0.3) & (-z < 9)).sum() == (depth < 9).sum()


def test_refining_compiles_nothing_for_a_new_photo_size():
    coarse, sizes = np.ones((32, 64), np.float32), np.random.default_rng(0).integers(1, 300, (30, 2))
    refining.refine(coarse, PHOTO)
    compiled = [function._cache_size() for function in refining._compiled()]
    assert all(refining.refine(coarse, PHOTO[:rows, :columns]).shape[1] == columns for rows, columns in sizes)
    assert [function._cache_size() for function in refining._compiled()] == compiled
    assert jax.config.jax_compilation_cache_max_size == 2 << 30


def test_a_point_cloud_is_upright_coloured_and_has_no_streaks(tmp_path):
    depth = np.tile(np.interp(np.arange(320), [155, 165], [2, 4]), (240, 1)).astype(np.float32)
    outputs.save_ply(tmp_path / "cloud.ply", Prediction(depth, CAMERA), PHOTO)
    points = read_ply(tmp_path / "cloud.ply")
    np.testing.assert_allclose(points[0]["position"], [-1, 2 * 110 / 300, -2], rtol=1e-6)
    assert points[0]["color"].tolist() == PHOTO[0, 0].tolist()
    assert set(points["position"][:, 2]) == {-2, -4} and len(points) > 0.95 * depth.size


@pytest.mark.parametrize("view", [np.s_[0:240, 0:320], np.s_[40:220, 130:265]])
def test_a_plane_stays_flat_and_in_place_through_crop_resize_and_unprojection(monkeypatch, view):
    normal, predictor = np.array([0.3, -0.2, 0.93]), Predictor.load("indoor-tiny")
    photo, camera = PHOTO[view], CAMERA.cropped(view[0].start, view[1].start, PHOTO[view].shape[:2])

    def perfect(inputs):
        """What a faultless network gives: the plane as its input's camera sees it, at the training focal length."""
        shape = inputs["image"].shape[1:3]
        seen = camera.resized(photo.shape[:2], shape)
        depth = 3 / (unproject(np.ones(shape), seen) @ normal)
        return {"depth": np.float32(depth * predictor.framing.focal / seen.focal / predictor.framing.gain(shape))[None]}

    monkeypatch.setattr(predictor, "network", perfect)
    result = predictor(photo, camera=camera)
    points = unproject(result.depth, result.camera)
    np.testing.assert_allclose(points @ normal, 3, atol=2e-3)
    whole = unproject(np.ones(SIZE), CAMERA)
    np.testing.assert_allclose(points, (whole * 3 / (whole @ normal)[..., None])[view], atol=3e-3)


@pytest.mark.parametrize("chunk", [1 << 17, 20_000])
def test_refining_moves_a_blurred_edge_onto_the_photos(monkeypatch, chunk):
    monkeypatch.setattr(refining, "CHUNK", chunk)
    far = np.add(*np.indices((237, 322))) > 280
    photo, truth = np.uint8(np.dstack([40 + 150 * far] * 3)), np.float32(2 + 2 * far)
    coarse = np.float32(2 + resize_photo(np.uint8(255 * far), (59, 80)) / 127.5)
    refined, plain = refining.refine(coarse, photo), resize_prediction(coarse, far.shape)
    assert np.abs(refined - truth).max() < 0.5 * np.abs(plain - truth).max()
    np.testing.assert_allclose(refining.refine(coarse**0, PHOTO), 1, atol=1e-5)
