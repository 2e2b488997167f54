import numpy as np
import pytest
from PIL import Image

from depth_jax import UserError
from depth_jax.data import open_dataset, rooms
from depth_jax.data.records import examples, records

ROWS = [(f"000{n}", "test" if n > 4 else "train", f"room{(n + 1) // 2}") for n in range(1, 7)]
TABLE = "name,split,scene\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , ").upper(),
        "My frames,,\n\n" + TABLE.replace("\n", "\n,,\n"),
        TABLE.replace("000", ""),
        TABLE.replace(",t", ".png,t"),
        TABLE.replace("\n0", "\nrgb/0"),
        TABLE.replace(",", " "),
        "Scene list\n" + TABLE + "# the end\n",
        TABLE.replace("name,split,scene", "Filename,Set,Room").replace("train", "training"),
        TABLE.replace("split,scene", "is_test,scene_id").replace(",train", ",0").replace(",test", ",TRUE"),
    ],
)
@pytest.mark.parametrize("name", ["frames.csv", "Frames.tsv", "frames.csv.txt"])
def test_frames_csv_reads_the_same_however_it_was_saved(folder, text, name):
    (folder / name).write_bytes(text.encode())
    assert [(frame.name, frame.split, frame.scene) for frame in open_dataset(folder).frames] == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("depth/0002.png", None, "no file named like the photos 0002.png"),
        ("rgb/0002.png", None, "no photo named like the depth maps 0002.png"),
        ("rgb/0002.png", "text", "0002.png is not a readable image"),
        ("rgb/0002.jpg", "text", "both the frame 0002"),
        ("dataset.json", None, "--depth-scale"),
        ("dataset.json", "{", "not valid JSON"),
        ("dataset.json", '{"depthscale": 1000}', "unknown key 'depthscale'"),
        ("dataset.json", '{"depth_scale": "mm"}', "expected a number"),
        ("frames.csv", "label,split\n", "no header line"),
        ("frames.csv", TABLE.replace("0006", "0007"), "'0007', which matches no photo"),
        ("frames.csv", TABLE[: TABLE.index("0006")], "no row for 0006"),
        ("frames.csv", TABLE.replace("split", "use"), "headed 'use'"),
        ("frames.csv", TABLE.replace("2,train,room1", "2,train,"), "no scene for 0002"),
        ("frames.xlsx", "PK", "Save it as frames.csv"),
        ("dataset.json", "[" * 100_000, "nested too deeply"),
        ("dataset.json", '{"depth_scale": "1,000"}', "thousands"),
        ("frames.csv", TABLE.replace("test", "tset"), "'tset'"),
        ("frames.csv", TABLE.replace("room3", "room1"), "both in and out of train: room1"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_folder_is_refused_with_the_cause(folder, name, content, message):
    (folder / name).unlink() if content is None else (folder / name).write_text(content)
    with pytest.raises(UserError, match=message):
        open_dataset(folder)


def test_columns_and_files_that_are_not_read_are_named(folder, cli):
    (folder / "frames.csv").write_text(TABLE.replace("scene", "place"))
    (folder / "camera.yaml").touch()
    out = cli("eval", "--model", "indoor-tiny", "--data", folder).out
    assert "columns place" in out and "Not read: camera.yaml" in out


def test_depth_of_another_view_or_in_colour_is_refused(folder):
    for array, message in ((np.ones((160, 120), np.uint16), "same view"), (np.ones((120, 160, 3), np.uint8), "colour")):
        Image.fromarray(array).save(folder / "depth/0001.png")
        with pytest.raises(UserError, match=message):
            open_dataset(folder)


def test_float_depth_is_metres_and_every_kind_of_hole_is_zero(folder):
    (folder / "dataset.json").unlink()
    for path in list((folder / "depth").iterdir()):
        np.save(path.with_suffix(".npy"), np.tile(np.float32([2.5, np.nan, np.inf, -1]), (3, 1)))
        path.unlink()
    np.testing.assert_array_equal(open_dataset(folder).frames[0].load()[1][0], [2.5, 0, 0, 0])


def test_evaluation_records_lose_nothing_and_follow_their_source(folder, tmp_path):
    def first():
        dataset = open_dataset(folder)
        return examples(dataset, dataset.frames, tmp_path / "records")[0]

    pixels, depth = rooms.render(0)
    np.testing.assert_array_equal(first().image, pixels)
    np.testing.assert_array_equal(first().depth, np.float32(np.rint(1000 * depth).astype(int) / 1000))
    assert len(list((tmp_path / "records").glob("depth_frames*"))) == 1
    Image.fromarray(np.full((120, 160), 1500, np.uint16)).save(folder / "depth/0001.png")
    assert (first().depth == 1.5).all()


def test_training_records_keep_metres_and_scale_the_camera(folder, tmp_path):
    dataset = open_dataset(folder)
    record = records(dataset, dataset.frames, (60, 40), tmp_path)[2]
    np.testing.assert_allclose(record["depth"] * record["depth_unit"], rooms.render(2)[1][1::2, 2::4], atol=1e-3)
    np.testing.assert_allclose(record["focal"], [65, 32.5])


def test_validation_is_whole_scenes_or_else_the_last_frames(folder):
    training, held_out, how = open_dataset(folder).hold_out(0.1)
    assert ([frame.name for frame in held_out], len(training)) == (["0006"], 5) and "last frames" in how
    (folder / "frames.csv").write_text(TABLE)
    training, held_out, _ = open_dataset(folder).hold_out(0.1)
    assert len(training) == len(held_out) == 2
    assert {frame.scene for frame in training} | {frame.scene for frame in held_out} == {"room1", "room2"}
    assert held_out[0].scene == held_out[1].scene
