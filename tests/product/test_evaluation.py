import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

from depth_jax import evaluate
from depth_jax.data import Example, open_dataset, rooms
from depth_jax.data.fingerprints import SeenPhotos, encode, fingerprint
from depth_jax.evaluation.protocols import NYU_SIZE, PROTOCOLS, FastDepth
from depth_jax.evaluation.scoring import from_model, score
from depth_jax.models.files import shipped_models
from depth_jax.models.tensors import read_tensors


def scored(prediction, truth, protocol):
    return score(lambda _: prediction, [Example("frame", None, truth, None)], PROTOCOLS[protocol])


def test_fastdepths_gather_takes_pillows_rows_and_columns():
    rows, columns = (FastDepth.reduce(x) for x in np.indices(NYU_SIZE))
    assert (rows[:3, 0].tolist(), rows[-1, 0], rows[:, 0].sum()) == ([22, 24, 25], 457, 53_649)
    assert (columns[0, :3].tolist(), columns[0, -1], columns[0].sum()) == ([27, 31, 33], 610, 71_352)


def test_fastdepths_own_sample_is_reproduced(real_data):
    truth = np.float32(Image.open(real_data / "nyu-labeled/depth/1449.png")) / 100
    theirs, prediction = (
        np.load(real_data / f"nyu-formats/fastdepth/{name}.npy").squeeze() for name in ("depth", "pred")
    )
    assert np.sqrt(np.mean(np.square(FastDepth.reduce(truth) - theirs))) < 0.007
    scores = scored(prediction, truth, "nyu-fastdepth")
    assert (scores["rmse"], scores["d1"]) == pytest.approx((0.618, 0.777), abs=0.003)


def test_scores_are_means_of_images_and_empty_ones_are_counted():
    frames = [
        Example("", None, np.full((2, side), depth, np.float32), None) for side, depth in ((1, 2), (9, 4), (3, 0))
    ]
    scores = score(lambda example: np.ones_like(example.depth), frames)
    assert (scores["images"], scores["empty_images"], scores["rmse"]) == (2, 1, pytest.approx(2))


@pytest.fixture
def predictions(folder, tmp_path):
    (tmp_path / "predictions").mkdir()
    for frame in open_dataset(folder).frames:
        np.save(tmp_path / f"predictions/{frame.name}.npy", 1.1 * frame.load()[1])
    return tmp_path / "predictions"


def test_another_tools_predictions_are_scored(cli, folder, predictions, tmp_path):
    assert cli("eval", "--predictions", predictions, "--data", folder, "--json", tmp_path / "scores.json").status == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["protocol"], scores["images"], scores["d1"]) == ("whole-frame", 6, 1)
    assert (scores["model"], scores["data"], scores["split"]) == (str(predictions), str(folder), "test")
    assert scores["abs_rel"] == pytest.approx(0.1, abs=1e-5)
    assert (scores["truth"], scores["crop"], scores["cap"], scores["align"], scores["flip"]) == (
        "raw",
        None,
        None,
        "none",
        False,
    )
    rows = list(csv.DictReader((tmp_path / "scores_images.csv").read_text().splitlines()))
    assert np.mean([float(row["rmse"]) for row in rows]) == pytest.approx(scores["rmse"])
    assert Image.open(tmp_path / "scores_worst.png").width == 960
    aligned = cli("eval", "--predictions", predictions, "--data", folder, "--align", "median").out
    assert "median alignment, so not metric" in aligned and " 0.000 " in aligned and "rmse (m)" in aligned


def test_a_frames_name_stays_text_in_the_table(folder, predictions, tmp_path):
    for path in (*folder.glob("*/0001.png"), predictions / "0001.npy"):
        path.rename(path.with_stem("=1+1"))
    evaluate(data=folder, predictions=predictions, details=tmp_path / "scores")
    assert "\n'=1+1," in (tmp_path / "scores_images.csv").read_text()


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (None, ["lacks"]),
        (np.full((4, 4), np.nan), ["NaN"]),
        (np.ones((4, 4), np.uint16), ["uint16", "metres"]),
        (np.ones((160, 120)), ["transposed"]),
    ],
)
def test_a_bad_prediction_is_named(cli, folder, predictions, array, words):
    (predictions / "0003.npy").unlink() if array is None else np.save(predictions / "0003.npy", array)
    assert cli("eval", "--predictions", predictions, "--data", folder).refused("0003", *words)


def test_a_protocol_refuses_data_that_it_is_not_defined_on(cli, folder, predictions):
    command = "eval", "--predictions", predictions, "--data", folder, "--protocol", "nyu-eigen-filled"
    assert cli(*command).refused("(480, 640)", "whole-frame")
    for path in folder.glob("*/*.png"):
        Image.open(path).resize(NYU_SIZE[::-1], Image.Resampling.NEAREST).save(path, compress_level=1)
    assert cli(*command).refused("filled")
    (folder / "dataset.json").write_text('{"depth_scale": 1000, "filled": true}')
    assert cli(*command).refused("654", "--allow-subset")
    assert cli(*command, "--allow-subset").status == 0
    assert cli(*command[:-1], "nyu-eigen").refused("needs raw depth", "nyu-eigen-filled")


def test_predict_then_eval_equals_eval_of_the_model(cli, folder, tiny, tmp_path):
    cli("predict", folder / "rgb", "--model", "indoor-tiny", "--out", tmp_path / "out", "--focal", 130)
    saved = evaluate(data=folder, predictions=tmp_path / "out")
    assert saved | {"model": "a Predictor"} == pytest.approx(evaluate(tiny, folder))


def test_centimetres_are_not_scored_as_metres(cli, folder):
    for path in list(folder.glob("depth/*")):
        np.save(path.with_suffix(".npy"), np.float32(Image.open(path)) / 20)
        path.unlink()
    (folder / "dataset.json").write_text('{"fx": 130}')
    assert cli("eval", "--model", "indoor-tiny", "--data", folder).refused("times as far", "centimetres")
    tune = "train", "--config", "finetune", "--init", "indoor-tiny", "--data", folder, "--workdir", folder / "run"
    assert cli(*tune).refused("times as far", "centimetres")


def test_two_models_are_not_scored_as_one(cli, folder):
    assert cli("eval", "--model", "indoor-tiny", "--data", folder, "--data", folder).refused("twice")


def test_fastdepths_protocol_states_its_crop():
    assert "rows 21:459 and columns 27:611" in PROTOCOLS["nyu-fastdepth"].pixels


@pytest.mark.parametrize("seed", range(5))
def test_a_photo_is_recognised_resized_and_compressed_again_but_another_is_not(seed):
    photo, others = rooms.render(seed)[0], [rooms.render(100 + index)[0] for index in range(10)]
    memory = SeenPhotos({"trained_on": encode(np.stack([fingerprint(photo)]))})
    Image.fromarray(photo).resize((200, 150)).save(file := io.BytesIO(), "JPEG", quality=85)
    assert np.asarray(Image.open(file)) in memory and not any(other in memory for other in others)


@pytest.mark.parametrize("name", shipped_models())
def test_a_shipped_model_knows_its_training_frames_and_no_test_frame(real_data, name):
    memory = SeenPhotos(json.loads(read_tensors(shipped_models()[name])[1]["depth_jax"])["about"])
    frames = open_dataset(real_data / "nyu-labeled").frames[::5]
    assert [frame.load()[0] in memory for frame in frames] == [frame.split == "train" for frame in frames]


def test_indoor_tiny_keeps_its_accuracy_on_a_sample_of_real_frames(real_data, tiny):
    frames = open_dataset(real_data / "nyu-labeled").split("test")[::12]
    protocol = PROTOCOLS["nyu-eigen-filled"]
    scores = score(from_model(tiny, protocol), [Example(f.name, *f.load(), f.camera) for f in frames], protocol)
    assert scores["d1"] > 0.8 and scores["rmse"] < 0.55
