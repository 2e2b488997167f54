"""One scene, written as each repackaging holds it, reads back as the same metres."""

import io
import json
import shutil
import struct
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image
from tensorflow_datasets.proto import tf_example_pb2

from depth_jax import UserError
from depth_jax.data import open_dataset, records, rooms
from depth_jax.data.layouts import kitti
from depth_jax.io.images import resize_photo, resize_truth

PHOTO, DEPTH = resize_photo(rooms.render(0)[0], (480, 640)), resize_truth(rooms.render(0)[1], (480, 640))
RAW = np.where(np.arange(640) < 50, np.float32(0), DEPTH)
TRAIN, TEST = "2011_09_26_drive_0001_sync", "2011_09_26_drive_0002_sync"


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, quality=95, compress_level=1)


def mat(root):
    with h5py.File(root / "nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        file["images"], file["depths"], file["rawDepths"] = ([x.T] * 2 for x in (PHOTO, DEPTH, RAW))
        names = [file.create_dataset(f"#refs#/{x}", data=np.uint16([[ord(c)] for c in x])) for x in ("den_01", "hall")]
        file.create_dataset("scenes", data=[[name.ref for name in names]], dtype=h5py.ref_dtype)
    scipy.io.savemat(root / "splits.mat", {"trainNdxs": [[1]], "testNdxs": [[2]]})


def fastdepth(root):
    for folder in ("train/den_01a", "val/official"):
        (root / "nyudepthv2" / folder).mkdir(parents=True)
        with h5py.File(root / "nyudepthv2" / folder / "00001.h5", "w") as file:
            file["rgb"], file["depth"] = PHOTO.transpose(2, 0, 1), DEPTH


def bts(root):
    for folder in ("sync/den_01b", "official_splits/test/hall", "official_splits/train/den"):
        save(root / folder / "rgb_00000.jpg", PHOTO)
        save(root / folder / "sync_depth_00000.png", np.uint16(np.rint(1000 * DEPTH)))


def densedepth(root):
    save(root / "data/nyu2_train/den_01_out/1.jpg", PHOTO)
    save(root / "data/nyu2_train/den_01_out/1.png", np.uint8(np.rint(25.5 * DEPTH)))
    save(root / "data/nyu2_test/00000_colors.png", PHOTO)
    save(root / "data/nyu2_test/00000_depth.png", np.uint16(np.rint(1000 * DEPTH)))


def densedepth_zip(root):
    densedepth(root)
    with zipfile.ZipFile(root / "nyu_data.zip", "w") as archive:
        for path in (root / "data").rglob("*"):
            archive.write(path, path.relative_to(root))
    shutil.rmtree(root / "data")


def prepared_tfds(root):
    """Serialised by TFDS's own features; one split in each of its formats."""
    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=(480, 640, 3)),
            "depth": tfds.features.Tensor(shape=(480, 640), dtype=np.float16),
        }
    )
    Image.fromarray(PHOTO).save(png := io.BytesIO(), "png")
    record = features.serialize_example({"image": io.BytesIO(png.getvalue()), "depth": np.float16(DEPTH)})
    assert tf_example_pb2.Example.FromString(record).features.feature
    (folder := root / "nyu_depth_v2/0.0.1").mkdir(parents=True)
    framed = struct.pack("<QI", len(record), 0) + record + bytes(4)
    (folder / "nyu_depth_v2-train.tfrecord-00000-of-00001").write_bytes(framed)
    writer = ArrayRecordWriter(str(folder / "nyu_depth_v2-validation.array_record-00000-of-00001"), "group_size:1")
    writer.write(record)
    writer.close()
    splits = [{"name": name, "shardLengths": ["1"]} for name in ("train", "validation")]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "nyu_depth_v2", "splits": splits}))


@pytest.mark.parametrize(
    ("write", "truth", "step"),
    [
        (mat, "filled", 0),
        (fastdepth, "filled", 0),
        (bts, "raw", 0.001),
        (densedepth, "filled", 0.04),
        (densedepth_zip, "filled", 0.04),
        (prepared_tfds, "filled", 0.004),
    ],
)
def test_nyu(tmp_path, write, truth, step):
    write(tmp_path)
    dataset = open_dataset(tmp_path)
    assert (dataset.truth, sorted(frame.split for frame in dataset.frames)) == (truth, ["test", "train"])
    assert dataset.split("train")[0].scene == (None if write is prepared_tfds else "den_01")
    for frame in dataset.frames:
        example = frame.decode()
        assert np.abs(example.depth - DEPTH).max() <= step / 2 + 1e-6 and example.camera.fx == 518.8579
        assert np.abs(example.image - np.int16(PHOTO)).mean() < 2


def test_the_mat_gives_raw_depth_on_request_and_needs_its_splits(tmp_path):
    mat(tmp_path)
    np.testing.assert_array_equal(open_dataset(tmp_path, truth="raw").frames[0].load()[1], RAW)
    (tmp_path / "splits.mat").unlink()
    with pytest.raises(UserError, match=r"splits\.mat"):
        open_dataset(tmp_path / "nyu_depth_v2_labeled.mat")


def test_a_missing_corrupt_or_8_bit_file_is_named(tmp_path):
    bts(tmp_path)
    depth = tmp_path / "sync/den_01b/sync_depth_00000.png"
    for damage, words in (
        (lambda: save(depth, np.uint8(DEPTH)), "8 bits"),
        (lambda: depth.write_bytes(b"?"), "not a readable"),
        (depth.unlink, "does not exist"),
    ):
        damage()
        with pytest.raises(UserError, match=f"den_01b/sync_depth_00000.png.*{words}"):
            open_dataset(tmp_path).split("train")[0].load()


def drives(root, place, suffix="png"):
    """Frames 4 to 6 of two drives, of which the last two are annotated."""
    for drive in (TRAIN, TEST):
        for number in (4, 5, 6):
            save(root / f"raw/2011_09_26/{drive}/image_02/data/{number:010d}.{suffix}", PHOTO[:48, :64])
            if number > 4:
                path = root / place / drive / f"proj_depth/groundtruth/image_02/{number:010d}.png"
                save(path, np.uint16(np.rint(256 * RAW[:48, :64])))


@pytest.mark.parametrize(
    ("place", "suffix"), [("annotated/train", "png"), ("merged", "png"), ("raw/2011_09_26", "jpg")]
)
def test_kittis_annotated_depth_is_split_by_drive_in_each_arrangement(tmp_path, place, suffix):
    drives(tmp_path, place, suffix)
    dataset = open_dataset(tmp_path)
    assert [(frame.scene, frame.split) for frame in dataset.frames] == [(TRAIN, "train")] * 2 + [(TEST, "test")] * 2
    assert [len(names) for names in dataset.left_out.values()] == [2]
    np.testing.assert_allclose(dataset.frames[0].decode().depth, RAW[:48, :64], atol=1 / 512)


@pytest.mark.parametrize(
    "text",
    [
        f"2011_09_26/{TEST} 6 l\n2011_09_26/{TEST} 0000000004 l",
        f"2011_09_26/{TEST}/image_02/data/0000000006.png {TEST}/proj_depth/groundtruth/image_02/0000000006.png 721.5",
        f"\ufeffMy frames\r\n\r\n2011_09_26\\{TEST}\t6\tL\r\n",
        f'drive;frame;side\n"2011_09_26/{TEST}";6;l\n;;\n',
    ],
)
def test_a_list_picks_exact_frames_however_it_was_saved(tmp_path, text):
    drives(tmp_path, "merged")
    (tmp_path / "list.txt").write_bytes(text.encode())
    frames = open_dataset(tmp_path, split_file=tmp_path / "list.txt").frames
    assert [frame.name for frame in frames] == [f"{TEST}_0000000006_image_02"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{TEST} 6 l\n{TRAIN} 6 l", "mixes"),
        (f"{TEST} 9 l", "lacks"),
        (f"{TEST} 6 l\nsix", "Line 2"),
        ("", "no frames"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, text, words):
    drives(tmp_path, "merged")
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(UserError, match=words):
        open_dataset(tmp_path, split_file=tmp_path / "list.txt")


def test_lidar_lands_a_pixel_up_and_left_and_the_nearest_point_wins(tmp_path):
    day = tmp_path / "2011_09_26"
    save(day / TEST / "image_02/data/0000000000.png", PHOTO[:48, :64])
    camera = "calib_time: 09-Jan-2012 13:57:47\nR_rect_00: 1 0 0 0 1 0 0 0 1\nP_rect_02: 100 0 30 0 0 100 20 0 0 0 1 0"
    (day / "calib_cam_to_cam.txt").write_text(camera)
    (day / "calib_velo_to_cam.txt").write_text("R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 -0.25\n")
    (day / TEST / "velodyne_points/data").mkdir(parents=True)
    scan = np.float32([[10.25, -1, 0.5, 0], [20.25, -2, 1, 0], [-5, 0, 0, 0], [3, 50, 0, 0]])
    scan.tofile(day / TEST / "velodyne_points/data/0000000000.bin")
    save(day / TEST / "image_02/data/0000000001.png", PHOTO[:48, :64])
    assert open_dataset(tmp_path).left_out == {"with no lidar scan": [f"{TEST}_0000000001_image_02"]}
    for truth, metres in ((None, 10.0), ("lidar-forward", 10.25)):
        depth = open_dataset(tmp_path, truth=truth).frames[0].load()[1]
        assert depth[14, 39] == metres == depth.sum()


def test_tfds_serves_every_split_without_loss_and_never_a_stale_copy(tmp_path):
    fastdepth(tmp_path)
    assert records.NyuDepth.name == "nyu_depth"
    (record,) = tfds.data_source("nyu_depth", split="test", builder_kwargs={"source": tmp_path})
    np.testing.assert_array_equal(record["depth"], DEPTH)
    np.testing.assert_array_equal(record["image"], PHOTO)
    assert tfds.builder("nyu_depth", source=tmp_path).is_prepared()
    with h5py.File(tmp_path / "nyudepthv2/val/official/00001.h5", "r+") as file:
        file["depth"][0, 0] = 1
    assert not tfds.builder("nyu_depth", source=tmp_path).is_prepared()
    with pytest.raises(UserError, match="NYU"):
        tfds.builder("kitti_depth", source=tmp_path)


def test_prepare_reports_draws_and_saves_training_the_work(cli, folder, tmp_path, monkeypatch):
    command = "prepare", folder, "--config", "demo", "--picture", tmp_path / "sheet.png"
    out = cli(*command).out
    assert all(words in out for words in ("own folder", "6 for any split", "0.0% of pixels", "training with demo"))
    assert Image.open(tmp_path / "sheet.png").size == (640, 18 + 6 * 260)
    monkeypatch.setattr(records.DepthFrames, "_shard_iterators_per_split", None)
    assert cli(*command).status == 0
    assert cli("prepare", tmp_path / "sheet.png").refused("no known layout", "FastDepth", "KITTI")
    for scale in (1, 10_000):
        assert cli(*command, "--depth-scale", scale).refused("--depth-scale")


def test_a_failed_preparation_leaves_nothing_that_is_taken_for_records(folder, tmp_path, monkeypatch):
    dataset = open_dataset(folder)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(records.encoding, "lossless", lambda frame, max_depth: 1 / 0)
        records.records(dataset, dataset.frames, None, tmp_path)
    monkeypatch.setattr(records, "FEW_PIXELS", 0)  # So that worker processes do it.
    monkeypatch.setattr(records, "SHARD_PIXELS", 4 * 120 * 160)
    stored = records.records(dataset, dataset.frames, None, tmp_path)
    assert [record["name"].decode() for record in stored] == [frame.name for frame in dataset.frames]


@pytest.mark.parametrize(
    ("path", "frames", "nearest", "farthest"),
    [("nyu-formats/bts", 3, 0.7, 10), ("nyu-formats/densedepth", 1, 1.5, 4), ("kitti-val-selection", 4, 2, 90)],
)
def test_real_samples_load(real_data, path, frames, nearest, farthest):
    depths = np.stack([frame.decode().depth for frame in open_dataset(real_data / path).frames])
    assert len(depths) == frames and nearest < depths[depths > 0].min() < depths.max() <= farthest


def test_a_real_scan_projects(real_data):
    depth = open_dataset(real_data / "kitti-raw").split("test")[0].decode().depth
    assert 16_700 < (depth > 0).sum() <= 16_870
    assert (depth[depth > 0].min(), depth.max()) == pytest.approx((3.0, 79.6), abs=0.1)


@pytest.mark.parametrize(("name", "scale"), [("tum-2", 5000), ("arkit-promptda", 1000), ("lingbot-5", 1000)])
def test_other_cameras_load_from_an_own_folder(real_data, tmp_path, name, scale):
    for kind in ("rgb", "depth"):
        (path,) = (real_data / "other-cameras" / name).glob(f"{kind}.*")
        (tmp_path / kind).mkdir()
        shutil.copy(path, tmp_path / kind / f"a{path.suffix}")
    dataset = open_dataset(tmp_path, depth_scale=scale)
    dataset.check_unit()
    np.testing.assert_allclose(dataset.frames[0].decode().depth, np.float32(Image.open(path)) / scale)


def test_the_eigen_drives_are_those_of_the_published_lists(real_data):
    for name, drives in (("train", kitti.EIGEN_TRAIN), ("test", kitti.EIGEN_TEST)):
        lines = (real_data / f"splits/kitti/bts/eigen_{name}_files_with_gt.txt").read_text().splitlines()
        assert {line.split("/")[1] for line in lines} == drives
