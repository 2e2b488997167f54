import subprocess
import sys

import pytest

from depth_jax import UserError, load_config
from depth_jax.configs import packaged_configs, variants
from depth_jax.configs.checks import check_config


@pytest.mark.parametrize("name", [variant for name in packaged_configs() for variant in variants(name)])
def test_packaged_configs_are_valid_and_locked(name):
    config = load_config(name)
    check_config(config)
    with pytest.raises(AttributeError):
        config.train.stpes = 1


def test_a_file_and_its_packaged_name_are_the_same_config():
    assert load_config(f"{packaged_configs()['labeled']}:fastdepth") == load_config("labeled:fastdepth")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        *(("data.size", text, (96, 128)) for text in ("96x128", "96,128", "(96, 128)", "[96 X 128]")),
        ("train.freeze", "encoder,decoder/tail", ("encoder", "decoder/tail")),
        ("train.freeze", "('encoder',)", ("encoder",)),
        ("model.skips", "", ()),
        ("augment.zoom_peaked", "False", False),
        ("optimizer.learning_rate", "1", 1.0),
    ],
)
def test_overrides_are_read_as_people_type_them(key, text, value):
    section, name = key.split(".")
    assert load_config("demo", {key: text})[section][name] == value


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("nope", {}, "Unknown config 'nope'.*demo"),
        ("nope.py", {}, "does not exist"),
        ("labeled:nope", {}, "Unknown variant 'nope'.*indoor_tiny"),
        ("demo:big", {}, "no variants"),
        ("demo", {"train.stpes": "1"}, "train.stpes.*train.steps"),
        ("demo", {"train.steps": "many"}, "train.steps cannot be 'many'"),
        ("demo", {"train.steps": "0"}, "train.steps is 0"),
        ("demo", {"data.size": "'a','b'"}, "data.size"),
        ("demo", {"augment.zoom": "'a','b'"}, "augment.zoom"),
        ("demo", {"augment.blend": "0.5"}, "distill.teacher"),
    ],
)
def test_mistakes_are_named(name, overrides, message):
    with pytest.raises(UserError, match=message):
        check_config(load_config(name, overrides))


def test_help_does_not_import_jax():
    code = "import sys, depth_jax.cli as c\ntry: c.main(['--help'])\nfinally: print('jax' in sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "predict" in out and out.endswith("False\n")
