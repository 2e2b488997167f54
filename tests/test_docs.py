"""The docs' Python runs, their commands parse, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from depth_jax import load_config
from depth_jax.cli.arguments import parse
from depth_jax.configs.checks import check_config
from depth_jax.data import rooms

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, unoptimised):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
    monkeypatch.chdir(ROOT)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words and words[0].endswith("depth-jax") and getattr(args := parse(words[1:]), "config", None):
            check_config(load_config(args.config, args.overrides))
    monkeypatch.chdir(tmp_path)
    Image.fromarray(rooms.render(0)[0]).save("room.jpg")
    exec("\n".join(blocks(page, "python")), {})
