"""A command replaces only what it wrote itself, for the same input."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from depth_jax.data import rooms
from depth_jax.io.ledger import NAME
from depth_jax.models.files import shipped_models

TINY = "--model", "indoor-tiny"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def photo(path, seed):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(rooms.render(seed)[0]).save(path, "PNG")
    return path


def test_predicting_into_a_data_set_leaves_its_truth_alone(cli, folder):
    np.save(folder / "depth/0004.npy", np.ones((120, 160), np.float32))
    shutil.copy(folder / "depth/0001.png", folder / "depth/0002_depth.png")
    before = contents(folder)
    assert cli("predict", folder / "rgb", *TINY, "--out", folder / "depth").refused("0004.npy", "--overwrite")
    assert cli("predict", folder / "rgb", *TINY, "--out", folder / "depth", "--save", "png16").refused("0002_depth.png")
    assert contents(folder) == before
    assert cli("predict", folder / "rgb", *TINY, "--out", folder / "depth", "--overwrite").status == 0
    assert np.load(folder / "depth/0004.npy").std() > 0


def test_a_result_is_replaced_for_its_own_photo_alone_and_only_until_someone_edits_it(cli, tmp_path):
    first, second, out = photo(tmp_path / "day1/a.png", 0), photo(tmp_path / "day2/a.png", 1), tmp_path / "out"
    assert cli("predict", first, *TINY, "--out", out, "--focal", 100).status == 0
    near = np.load(out / "a.npy")
    assert cli("predict", second, *TINY, "--out", out).refused("a_color.png", "--overwrite")
    assert cli("predict", first, *TINY, "--out", out, "--focal", 200).status == 0
    np.testing.assert_allclose(np.load(out / "a.npy"), 2 * near, rtol=1e-5)
    entry = json.loads((out / NAME).read_text().splitlines()[-1])
    assert (entry["file"], entry["input"], entry["model"], entry["camera"]["fx"]) == ("a.npy", "a.png", TINY[1], 200)
    np.save(out / "a.npy", near[::2])
    assert cli("predict", first, *TINY, "--out", out).refused("a.npy")


def test_other_commands_replace_no_model_and_no_settings(cli, folder, tmp_path):
    other = shutil.copy(shipped_models()["indoor-base"], tmp_path / "model.safetensors")
    before = contents(tmp_path)
    assert cli("export", *TINY, "--format", "safetensors", "--out", other).refused("model.safetensors", "--overwrite")
    assert cli("eval", *TINY, "--data", folder, "--json", folder / "dataset.json").refused("dataset.json")
    assert cli("summary", "--json", folder / "dataset.json").refused("dataset.json")
    assert cli("prepare", folder, "--picture", folder / "rgb/0001.png").refused("0001.png")
    assert contents(tmp_path) == before


def test_reports_whose_names_differ_after_a_dot_keep_their_own_details(cli, folder, tmp_path):
    for name in ("lr0.1", "lr0.01", "lr0.1"):
        assert cli("eval", *TINY, "--data", folder, "--json", tmp_path / "s" / name).status == 0
    assert {path.name for path in tmp_path.glob("s/*.csv")} == {"lr0.1_images.csv", "lr0.01_images.csv"}


@pytest.mark.parametrize(("length", "status"), [(241, 0), (250, 1)])
def test_a_long_name_is_written_if_it_fits_and_named_if_not(cli, tmp_path, length, status):
    result = cli("predict", photo(tmp_path / f"{'a' * length}.png", 0), *TINY, "--out", tmp_path / "out")
    assert result.status == status and (status == 0 or result.refused("Could not write", "too long"))


def test_a_full_disk_is_named_with_the_file(tmp_path, tiny):
    tiny(rooms.render(0)[0])  # So that the other process has no kernel to store.

    script = "import resource, sys; from depth_jax.cli import main;"
    script += "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)); sys.exit(main())"
    command = "predict", photo(tmp_path / "a.png", 0), *TINY, "--save", "npy", "--out", tmp_path / "out"
    result = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "Could not write" in result.stderr and "a.npy" in result.stderr and not contents(tmp_path / "out")


def test_what_a_folder_holds_is_read_or_named(cli, tmp_path):
    for name in ("a.avif", "b.jfif"):
        Image.fromarray(rooms.render(0)[0]).save(tmp_path / name)
    photo(tmp_path / "more/c.png", 0)
    photo(tmp_path / b"caf\xe9.png".decode(errors="surrogateescape"), 0)
    (tmp_path / "notes.txt").touch()
    result = cli("predict", tmp_path, *TINY, "--out", tmp_path.parent / f"{tmp_path.name}-out")
    assert result.status == 0 and all(words in result.out for words in ("3 of 3", "more", "notes.txt"))
