"""The same frames, as other tools write them, are the same data set, or are refused by name."""

import json
import os
import shutil

import numpy as np
import OpenEXR
import pytest
from PIL import ExifTags, Image

from depth_jax import Camera, UserError
from depth_jax.data import open_dataset
from depth_jax.data.records import examples, records
from depth_jax.io.maps import read_map, to_metres
from depth_jax.io.tables import read_list

LENS = {"fx": 130, "fy": 130, "cx": 79.5, "cy": 59.5}


def describe(folder, **settings):
    (folder / "dataset.json").write_text(json.dumps(settings))


def as_floats(folder, save, suffix, names="*"):
    for path in sorted(folder.glob(f"depth/{names}.png")):
        save(path.with_suffix(suffix), np.float32(Image.open(path)) / 1000)
        path.unlink()


def pfm(folder):
    as_floats(folder, lambda path, x: Image.fromarray(x).save(path), ".pfm")
    describe(folder, **LENS)


def exr(folder):
    def save(path, x):
        channels = {"R": x, "G": x, "B": x} if path.stem < "0004" else {"Z": x, "R": 0 * x}
        OpenEXR.File({"type": OpenEXR.scanlineimage}, channels).write(str(path))

    as_floats(folder, save, ".exr")
    describe(folder, **LENS)


def images(folder):
    (folder / "rgb").rename(folder / "Images")


def scannet(folder):
    (folder / "rgb").rename(folder / "color")
    (folder / "dataset.json").unlink()
    (folder / "intrinsic").mkdir()
    np.savetxt(folder / "intrinsic/intrinsic_color.txt", [[130, 0, 79.5, 0], [0, 130, 59.5, 0], *np.eye(4)[2:]])


def tum(folder):
    lists = {"rgb": ["# timestamp filename"], "depth": ["# depth maps", "99.0 depth/early.png"]}
    for index in range(6):
        for kind, time in (("rgb", 100 + index / 3), ("depth", 100.012 + index / 3)):
            (folder / f"{kind}/000{index + 1}.png").rename(path := folder / f"{kind}/{time:.6f}.png")
            lists[kind].append(f"{time:.6f} {kind}/{path.name}")
        Image.fromarray(5 * np.asarray(Image.open(path))).save(path)
    lists["rgb"].append("200.0 rgb/late.png")
    for kind, lines in lists.items():
        (folder / f"{kind}.txt").write_text("\n".join(lines))
    describe(folder, **LENS)


def nerfstudio(folder):
    (folder / "dataset.json").unlink()
    frames = [{"file_path": f"./rgb/000{n}.png", "depth_file_path": f"depth/000{n}.png"} for n in range(1, 7)]
    frames[0] |= {"fl_x": 260, "fl_y": 260, "cx": 159.5, "cy": 119.5, "w": 320, "h": 240}
    capture = {"fl_x": 130, "fl_y": 130, "cx": 79.5, "cy": 59.5, "w": 160, "h": 120, "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(capture))


def turned(code, quarter_turns, suffix):
    def change(folder):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = code
        for path in sorted(folder.glob("*/*.png")):
            stored = np.rot90(np.asarray(Image.open(path)), quarter_turns)
            path.unlink()
            Image.fromarray(stored).save(path.with_suffix(suffix), exif=exif)

    return change


def calibrated_larger(folder):
    describe(folder, depth_scale="1000", fx=520, cx=319.5, cy=239.5, width=640, height=480)


def decoded(folder):
    return [frame.decode()[1:4] for frame in open_dataset(folder).frames]


@pytest.mark.parametrize(
    "change",
    [
        *(pfm, exr, images, scannet, tum, nerfstudio, calibrated_larger),
        *(turned(*case) for case in ((3, 2, ".png"), (6, 1, ".png"), (8, 3, ".tif"), (3, 2, ".tif"))),
    ],
)
def test_each_reads_as_the_plain_folder(folder, change):
    expected = decoded(folder)
    change(folder)
    for (photo, depth, camera), (true_photo, true_depth, true_camera) in zip(decoded(folder), expected, strict=True):
        np.testing.assert_array_equal(photo, true_photo)
        np.testing.assert_allclose(depth, true_depth, rtol=1e-6)
        assert camera == true_camera


def test_depth_with_no_rotation_beside_an_upside_down_photo_is_ambiguous(folder):
    shutil.copytree(folder / "depth", kept := folder.parent / "kept")
    turned(3, 2, ".png")(folder)
    shutil.copytree(kept, folder / "depth", dirs_exist_ok=True)
    with pytest.raises(UserError, match="either way up"):
        open_dataset(folder)


@pytest.mark.parametrize("nothing", [1e10, 65504, 65535, 3.4e38, 1000])
def test_a_renderers_background_is_a_hole_but_a_far_surface_is_not(nothing):
    np.testing.assert_array_equal(to_metres(np.float32([2, 30, nothing, nothing]), 1), [2, 30, 0, 0])
    np.testing.assert_array_equal(to_metres(np.float32([2e3, 3e4, 2e5]), 1000), [2, 30, 200])


def test_files_whose_units_disagree_are_named(folder):
    as_floats(folder, np.save, ".npy", "000[12]")
    with pytest.raises(UserError, match=r"units disagree.*0001.npy.*0003.png"):
        open_dataset(folder)
    as_floats(folder, np.save, ".npy")
    describe(folder)
    np.save(folder / "depth/0005.npy", 1000 * np.load(folder / "depth/0005.npy"))
    with pytest.raises(UserError, match=r"0005.*another unit"):
        decoded(folder)


@pytest.mark.parametrize(
    ("camera", "message"),
    [({"fx": 0.81}, "normalised"), ({"fx": 520, "cx": 320, "cy": 240}, "calibrated at"), ({"width": 9}, "height")],
)
def test_a_camera_that_cannot_be_the_photos_is_refused(folder, camera, message):
    describe(folder, depth_scale=1000, **camera)
    with pytest.raises(UserError, match=message):
        open_dataset(folder)


def test_each_frame_has_its_own_camera_and_size_in_training_and_scoring(folder, tmp_path):
    Image.open(folder / "rgb/0002.png").resize((320, 240)).save(folder / "rgb/0002.png")
    rows = ["Name;FX;FY;CX;CY", "0001;100,5;101;70;60", "0002;300;300;160;120", *(f"000{n};;;;" for n in range(3, 7))]
    (folder / "frames.csv").write_text("\n".join(rows))
    dataset = open_dataset(folder)
    cameras = [example.camera for example in examples(dataset, dataset.frames[:3], tmp_path)]
    assert cameras == [Camera(100.5, 101, 70, 60), Camera(300, 300, 160, 120), Camera(**LENS)]
    stored = records(dataset, dataset.frames, (120, 160), tmp_path)
    assert [stored[index]["focal"].tolist() for index in range(3)] == [[101, 100.5], [150, 150], [130, 130]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_every_text_file_reads_the_same_in_any_encoding(folder, tmp_path, encoding):
    for kind in ("rgb", "depth"):
        (folder / f"{kind}/0001.png").rename(folder / kind / os.fsdecode(b"caf\xe9.png"))
    rows = ["name,scene", "café,Küche", *(f"000{n},Büro" for n in range(2, 7))]
    (folder / "frames.csv").write_text("\r\n".join(rows), encoding)
    (folder / "dataset.json").write_text('Réglages\r\n\r\n{"Depth Scale": "1000", "FILLED": "TRUE"}', encoding)
    dataset = open_dataset(folder)
    assert (dataset.frames[-1].name, dataset.frames[-1].scene, dataset.truth) == ("café", "küche", "filled")
    assert examples(dataset, dataset.frames[-1:], tmp_path)[0].depth.max() < 10
    (tmp_path / "list").write_text("Liste d'été\r\n\r\n# a/9.jpg\r\nA\\1.JPG;x\r\n#a/8.jpg\r\na/2.jpg\tx", encoding)
    assert [row[0] for row in read_list(tmp_path / "list", r"a/\d\.jpg", "")] == ["a/1.jpg", "a/2.jpg"]


def test_a_lists_malformed_first_line_is_no_title(tmp_path):
    (tmp_path / "list").write_text("a/1.jgp\na/2.jpg")
    with pytest.raises(UserError, match="Line 1"):
        read_list(tmp_path / "list", r"a/\d\.jpg", "")


def test_cut_records_are_made_again(folder, tmp_path):
    dataset = open_dataset(folder)
    expected = examples(dataset, dataset.frames, tmp_path)[5].depth
    (shard,) = tmp_path.rglob("*.array_record*")
    shard.write_bytes(shard.read_bytes()[:100_000])
    np.testing.assert_array_equal(examples(dataset, dataset.frames, tmp_path)[5].depth, expected)


def test_a_full_disk_during_records_is_one_message(folder, tmp_path, monkeypatch):
    def write(*_):
        raise RuntimeError("write() failed: No space left on device")

    monkeypatch.setattr("array_record.python.array_record_module.ArrayRecordWriter.write", write)
    with pytest.raises(UserError, match=r"Could not write records.*No space"):
        examples(dataset := open_dataset(folder), dataset.frames, tmp_path)


def test_a_depth_file_past_the_limit_is_refused_from_its_header(tmp_path):
    np.lib.format.open_memmap(tmp_path / "vast.npy", "w+", np.float32, (30_000, 30_000))
    with pytest.raises(UserError, match="256 megapixels"):
        read_map(tmp_path / "vast.npy")
