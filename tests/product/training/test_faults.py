"""What can go wrong in a run, through the real command. The network is tiny, since it is beside the point."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import filelock
import numpy as np
import pytest
from PIL import Image

from depth_jax import Predictor, load_config
from depth_jax.cli import main
from depth_jax.data import rooms
from depth_jax.models.files import TrainedModel
from depth_jax.models.tensors import flatten
from depth_jax.training import feed, starting
from depth_jax.training.run import prepare_run
from depth_jax.training.workdir import kept_gain

pytestmark = pytest.mark.xdist_group("faults")

KILLS = int(os.environ.get("DEPTH_JAX_TEST_KILLS", 2))
STEPS = 30 * (KILLS + 3)
TINY = {
    "model.grid.widths": "2",
    "model.grid.range_step": 64,
    "data.size": "32x32",
    "train.steps": STEPS,
    "train.batch_size": 2,
    "train.log_every": 5,
    "train.validate_every": 50,
    "train.checkpoint_every": 10,
}


def command(workdir, data="generated-rooms:12", **changes):
    overrides = [
        f"--config.{key}={x}" for key, x in (TINY | {k.replace("__", "."): x for k, x in changes.items()}).items()
    ]
    return ["train", "--config", "labeled:geometry", "--data", str(data), "--workdir", str(workdir), *overrides]


def log(workdir):
    lines = path.read_text().splitlines(keepends=True) if (path := workdir / "metrics.jsonl").exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def saved(workdir):
    return sorted(int(path.name) for path in workdir.glob("checkpoints/*") if path.name.isdigit())


def start(workdir, **options):
    """A process of its own, once it has logged a step that it took itself."""
    before = log(workdir)[-1:]
    process = subprocess.Popen([sys.executable, "-m", "depth_jax", *command(workdir)], text=True, **options)
    first = max(saved(workdir), default=0)
    while process.poll() is None and ((last := log(workdir)[-1:]) in ([], before) or last[0]["step"] <= first):
        time.sleep(0.005)
    return process


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken")
    assert main(command(path, train__profile_steps=2)) == 0
    return path


def assert_same_model(a, b):
    np.testing.assert_equal(*(flatten(TrainedModel.load(path).variables) for path in (a, b)))


def test_a_run_records_itself_and_keeps_the_latest_and_the_best(unbroken):
    validated = {row["step"]: row["validation"]["rmse_log"] for row in log(unbroken) if "validation" in row}
    best = min(validated, key=validated.get)
    assert saved(unbroken) == sorted({best, STEPS - 10, STEPS}) and TrainedModel.load(unbroken).about["steps"] == best
    assert {"loss", "images_per_second", "data_wait", "seconds_left"} <= log(unbroken)[0].keys()
    assert {"jax", "seed", "device", "devices"} <= json.loads((unbroken / "environment.json").read_text())[0].keys()
    events = b"".join(path.read_bytes() for path in unbroken.glob("tensorboard/events*"))
    assert b"validation/abs_rel" in events and b"PNG" in events
    assert list(unbroken.glob("tensorboard/**/*.xplane.pb")) and Image.open(unbroken / "loss.png").width == 2 * 640


def test_kills_at_random_moments_change_no_bit_and_no_line(cli, unbroken, tmp_path):
    moments = random.Random(0)
    for _ in range(KILLS):
        process = start(tmp_path)
        time.sleep(moments.uniform(0, 0.15))  # Most of this run's time goes on saving.
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert cli(*command(tmp_path)).status == 0
    assert_same_model(tmp_path, unbroken)
    assert [(row["step"], row["loss"]) for row in log(tmp_path)] == [
        (row["step"], row["loss"]) for row in log(unbroken)
    ]


def test_sigterm_saves_first_and_a_full_disk_loses_nothing(cli, unbroken, tmp_path):
    process = start(tmp_path, stdout=subprocess.PIPE)
    process.terminate()
    assert "Stopped and saved" in process.communicate()[0] and process.returncode == 128 + signal.SIGTERM
    assert (kept := saved(tmp_path))[-1] == log(tmp_path)[-1]["step"]

    # No file may grow past 5 kB: enough for the log, but not for the weights.
    script = "import resource, sys; from depth_jax.cli import main; from depth_jax.training import logbook;"
    script += "logbook.Logbook.log = lambda *_, **__: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000));"
    full = subprocess.run([sys.executable, "-c", script + "sys.exit(main())", *command(tmp_path)], capture_output=True)
    assert full.returncode == 1 and b"Free some space" in full.stderr, full.stderr  # Among Orbax's threads' own lines.
    assert saved(tmp_path) == kept
    assert cli(*command(tmp_path)).status == 0
    assert_same_model(tmp_path, unbroken)


def test_ctrl_c_saves_first(cli, tmp_path, monkeypatch):
    updates = feed.updates

    def interrupted(*args):
        for step, update in enumerate(updates(*args), start=1):
            if step == 13:
                signal.raise_signal(signal.SIGINT)
            yield update

    monkeypatch.setattr(feed, "updates", interrupted)
    assert cli(*command(tmp_path)).status == 130 and saved(tmp_path) == [10, 13]
    assert cli("eval", "--model", tmp_path, "--data", "generated-rooms:6").refused("same command")


def test_a_loss_that_is_not_finite_stops_with_its_step_and_leaves_the_last_good_checkpoint(cli, tmp_path, monkeypatch):
    updates = feed.updates

    def poisoned(*args):
        for step, update in enumerate(updates(*args), start=1):
            yield (
                update
                if step != 13
                else lambda state, update=update: update(
                    state._replace(trainable={name: x * np.nan for name, x in state.trainable.items()})
                )
            )

    monkeypatch.setattr(feed, "updates", poisoned)
    result = cli(*command(tmp_path, optimizer__clip_norm=1))
    assert result.refused("nan at step 13", "step 10 is intact", "learning_rate") and "clip_norm" not in result.err
    assert saved(tmp_path) == [10]


def test_a_folder_in_use_is_refused(cli, unbroken):
    with filelock.FileLock(unbroken / ".lock"):
        assert cli(*command(unbroken)).refused("Another run")


def test_a_batch_too_large_for_memory_names_the_settings(cli, tmp_path):
    assert cli(*command(tmp_path, train__batch_size=2**22)).refused("train.batch_size", "train.accumulate")


def test_frames_with_no_depth_do_no_harm(cli, folder, tmp_path):
    for name in ("0001", "0002", "0003", "0004", "0006"):  # The last is all that is held out.
        Image.fromarray(np.zeros((120, 160), np.uint16)).save(folder / f"depth/{name}.png")
    assert cli(*command(tmp_path / "run", folder, train__steps=20, train__log_every=1)).status == 0
    losses = [row["loss"] for row in log(tmp_path / "run")]
    assert min(losses) == 0 < max(losses) < 1


def test_fine_tuning_measures_a_wrong_scale_exactly_and_keeps_it_for_a_resumed_run(tiny, folder, tmp_path):
    for path in folder.glob("rgb/*"):
        depth = np.rint(1300 * tiny(path, focal=130).depth).astype(np.uint16)
        Image.fromarray(depth).save(folder / "depth" / path.name)
    run = prepare_run(load_config("finetune", {"init": "indoor-tiny", "data.path": str(folder)}), None)
    gain = starting.measure_gain(run)
    assert gain == pytest.approx(1.3, rel=1e-3)
    assert [kept_gain(tmp_path, x, is_resuming=x == 2) for x in (gain, 2)] == [gain, gain]


def test_a_run_that_loses_to_the_mean_map_says_that_it_failed(cli, tmp_path):
    result = cli(*command(tmp_path, train__steps=1, model__max_depth=200))
    assert result.status == 0 and "the best" not in result.out
    assert result.out.splitlines()[-1].startswith("Training failed")
    assert (np.asarray(Image.open(tmp_path / "loss.png"))[:, :640] == (0, 0, 128)).all(-1).sum() > 5  # Its one point.


def test_a_run_whose_log_was_deleted_finds_its_best_step_again(cli, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run", ignore=shutil.ignore_patterns("metrics.jsonl", "model.*"))
    assert cli(*command(tmp_path / "run")).status == 0
    scores = [TrainedModel.load(x).about["scores"]["validation"]["rmse_log"] for x in (tmp_path / "run", unbroken)]
    assert scores[0] <= scores[1]


def test_a_run_knows_its_frames(cli, folder, tmp_path):
    train, score = (
        command(tmp_path / "run", folder, train__steps=2),
        ("eval", "--model", tmp_path / "run", "--data", folder),
    )
    assert cli(*train).status == 0
    assert cli(*score, "--split", "validation", "--json", tmp_path / "again.json").status == 0
    again, first = (
        json.loads((tmp_path / "again.json").read_text()),
        TrainedModel.load(tmp_path / "run").about["scores"],
    )
    assert (again["images"], again["rmse"]) == (1, pytest.approx(first["validation"]["rmse"]))
    Image.fromarray(rooms.render(9)[0]).save(folder / "rgb/0003.png")
    assert cli(*train).refused("photos or depth maps have changed")
    for tested, status in ((3, 0), (4, 1), (6, 0)):  # A new photo under an old name, a trained one, and a held-out one.
        rows = [f"000{n},{'test' if n == tested else 'train'}" for n in range(1, 7)]
        (folder / "frames.csv").write_text("\n".join(["name,split", *rows]))
        assert cli(*score).status == status and cli(*score, "--allow-seen").status == 0


def test_prepare_takes_the_model_that_fine_tuning_starts_from(cli, folder, tmp_path):
    result = cli(
        "prepare", folder, "--config", "finetune", "--init", "indoor-tiny", "--picture", tmp_path / "sheet.png"
    )
    assert result.status == 0 and "training with finetune" in result.out


def test_fine_tuning_keeps_the_models_size_unless_it_is_given_one(unbroken):
    settings = {"init": str(unbroken), "data.path": "generated-rooms:12"}
    own = TrainedModel.load(unbroken).framing.size
    for change, size in (({}, own), ({"data.size": "48x80"}, (48, 80))):
        assert prepare_run(load_config("finetune", settings | change), None).task.framing.size == size


def test_fine_tuning_takes_the_network_and_keeps_it_if_nothing_beats_it(cli, unbroken, folder, tmp_path):
    def finetune(name, data, *changes):
        options = "--data", data, "--workdir", tmp_path / name, "--config.train.steps=10", *changes
        return cli("train", "--config", "finetune", "--init", unbroken, *options)

    (folder / "dataset.json").write_text('{"depth_scale": 100, "fx": 170}')  # Ten times as deep, through another lens.
    assert "before" in finetune("deeper", folder).out
    scores = TrainedModel.load(tmp_path / "deeper").about["scores"]
    assert scores["validation"]["rmse_log"] <= scores["rescaled"]["rmse_log"] < 0.5 * scores["before"]["rmse_log"]
    score = "eval", "--model", tmp_path / "deeper", "--data", folder
    assert cli(*score).refused("trained on", "--split train")  # The folder names no splits.
    assert cli(*score, "--split", "train").status == 0
    (folder / "dataset.json").write_text('{"depth_scale": 1000}')
    assert not prepare_run(
        load_config("finetune", {"init": str(unbroken), "data.path": str(folder)}), None
    ).task.framing.calibrated
    (folder / "dataset.json").write_text('{"depth_scale": 1000, "fx": 131}')
    for path in folder.glob("rgb/*"):  # Nothing can beat a model whose own depth is the truth.
        Image.fromarray(np.uint16(1000 * Predictor.load(unbroken)(path, 131).depth)).save(folder / "depth" / path.name)
    assert "starting model" in finetune("wrecked", folder, "--config.optimizer.learning_rate=100").out
    assert_same_model(tmp_path / "wrecked", unbroken)
    prediction = np.asarray(Image.open(tmp_path / "wrecked/validation.png"))[18:258, 960:]
    assert len(np.unique(prediction)) > 30  # It is the kept model's, not the wreck's flat colour.
    assert TrainedModel.load(tmp_path / "wrecked").framing.assumed_camera((120, 160)).fx == pytest.approx(131)
    assert cli("train", "--config", "finetune", "--data", folder, "--workdir", tmp_path / "none").refused("--init")
