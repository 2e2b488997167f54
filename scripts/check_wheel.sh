#!/usr/bin/env bash
# Builds a wheel and does the main jobs with it, away from the checkout. It borrows .venv's dependencies, for speed.
set -euo pipefail
cd "$(dirname "$0")/.."
python="$PWD/.venv/bin/python" work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT

mkdir "$work/source"
cp -r pyproject.toml README.md LICENSE bgrid_jax cgn_jax depth_jax depth_ops "$work/source"
cd "$work"
"$python" -m pip wheel --quiet --no-deps ./source
rm -r source
"$python" -m venv --without-pip env
"$python" -m pip --python env/bin/python install --quiet --no-deps ./*.whl
packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$python" -c "$packages" > "$(env/bin/python -c "$packages")/dependencies.pth"

env/bin/python - <<'PYTHON'
import importlib.metadata, sys
import depth_jax
from PIL import Image
from depth_jax.data import rooms
from depth_jax.models.guides import SHIPPED_HEAD

assert depth_jax.__file__.startswith(sys.prefix) and SHIPPED_HEAD.exists()
core = [name for name in importlib.metadata.requires("depth-jax") if "extra ==" not in name]
assert not [name for name in core if name.startswith(("torch", "tensorflow")) and "datasets" not in name]
Image.fromarray(rooms.render(0)[0]).save("room.jpg")
PYTHON
export TFDS_DATA_DIR="$work/records" XDG_CACHE_HOME="$work/cache"
env/bin/depth-jax predict room.jpg --model indoor-tiny --out depth
env/bin/depth-jax train --config labeled:geometry --data generated-rooms:12 --workdir run \
    --config.model.grid.widths=2 --config.data.size=32x32 --config.train.steps=2
env/bin/depth-jax eval --model run --data generated-rooms:12
env/bin/depth-jax export --model run --format stablehlo --size 48x64 --out model.stablehlo
