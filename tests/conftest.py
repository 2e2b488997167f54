"""The suite is seeded and offline.

DEPTH_JAX_TEST_HUB=1 adds the tests that download public weights, and DEPTH_JAX_TEST_DATA=FOLDER those that read
real frames from FOLDER. DEPTH_JAX_TEST_ALL=1 adds the longest tests, and DEPTH_JAX_TEST_KILLS=20 and
DEPTH_JAX_TEST_SEEDS=100 lengthen two more.
"""

import gc
import json
import os
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from PIL import Image

from depth_jax.cli import main, process
from depth_jax.data import rooms

HUB = os.environ.get("HF_HOME") or str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface")
if not os.environ.get("DEPTH_JAX_TEST_HUB"):
    os.environ["HF_HUB_OFFLINE"] = "1"
gc.set_threshold(100_000)  # As the command does: searching traces for cycles would be a fifteenth of the suite's time.

# Together these take ten minutes of a slow core.
LONG = (
    "test_kernels_agree_with_the_plain_path_and_stay_inside_their_buffers[+avx512f]",
    "test_kernels[compiled]",
    "test_each_gives_the_same_weights_and_resumes_from_another",
    "test_the_step_gives_the_same_weights_under_pmap",
    "test_every_command_takes_it_in_a_process_of_its_own[encoder]",
    "test_the_grid_networks_agree[labeled:bgrid]",
    "test_the_command_checks_optimiser_steps",
    "test_guides_from_files_are_required_and_used",
    "test_a_joint_geometry_network_goes_on_learning_with_a_loss_of_its_own",
    "test_the_step_lowers_for_tpu_and_cuda_in_bfloat16[cgn_nyu:proposed5]",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in LONG and not os.environ.get("DEPTH_JAX_TEST_ALL"):
            item.add_marker(pytest.mark.skip("DEPTH_JAX_TEST_ALL is not set"))


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    """Keeps records and compiled code out of the user's folders. Processes that tests start share them."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "caches"  # Workers share compiled code.
    os.environ |= {"TFDS_DATA_DIR": str(own / "records"), "XDG_CACHE_HOME": str(shared), "HF_HOME": HUB}
    for name, value in process.environment().items():  # This process keeps compiled code as the command does.
        if name.startswith("JAX_"):
            jax.config.update(name.lower(), value if name.endswith("DIR") else json.loads(value))


@pytest.fixture
def unoptimised(monkeypatch):
    """For tests that compile a train step only to take it a few times."""
    from depth_jax import runtime

    def jit(function, training=False, **options):
        if not training:
            return optimised(function, **options)
        return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)

    optimised = runtime.jit
    monkeypatch.setattr(runtime, "jit", jit)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *words):
        """Whether it failed with one line that has all these words."""
        assert self.status != 0
        assert self.err.count("\n") == 1, self.err
        return all(word in self.err for word in words) or pytest.fail(self.err)


@pytest.fixture
def cli(capsys):
    def run(*args):
        capsys.readouterr()
        return Result(main([str(arg) for arg in args]), *capsys.readouterr())

    return run


@pytest.fixture
def folder(tmp_path):
    """An own folder of six generated rooms, in millimetres."""
    root = tmp_path / "frames"
    for name in ("rgb", "depth"):
        (root / name).mkdir(parents=True)
    for seed in range(6):
        pixels, depth = rooms.render(seed)
        Image.fromarray(pixels).save(root / f"rgb/{seed + 1:04d}.png")
        Image.fromarray(np.rint(1000 * depth).astype(np.uint16)).save(root / f"depth/{seed + 1:04d}.png")
    (root / "dataset.json").write_text(json.dumps({"depth_scale": 1000, "fx": 130, "max_depth": 10}))
    return root


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DEPTH_JAX_TEST_DATA"):
        pytest.skip("DEPTH_JAX_TEST_DATA is not set")
    return Path(os.environ["DEPTH_JAX_TEST_DATA"])


@pytest.fixture(scope="session")
def hub():
    if not os.environ.get("DEPTH_JAX_TEST_HUB"):
        pytest.skip("DEPTH_JAX_TEST_HUB is not set")


@pytest.fixture(scope="session")
def tiny():
    from depth_jax import Predictor

    return Predictor.load("indoor-tiny")
