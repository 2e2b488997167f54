"""One device, four devices and two hosts train the same model."""

import json
import os
import shutil
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from depth_jax import load_config
from depth_jax.cli import main
from depth_jax.models.files import TrainedModel
from depth_jax.models.tensors import flatten
from depth_jax.training.run import prepare_run

pytestmark = pytest.mark.xdist_group("devices")

# SGD at a low rate, since Adam turns the rounding error of a zero gradient into a whole step.
SETTINGS = {"optimizer.name": "sgd", "optimizer.learning_rate": 1e-4, "data.size": "64x64", "data.validation": 0}
SETTINGS |= {"train.steps": 10, "train.batch_size": 8, "train.checkpoint_every": 5, "augment.zoom": "0.6,1.2"}

PMAP = """
import chex, jax, numpy as np
from depth_jax import build_model, load_config
from depth_jax.camera import Framing
from depth_jax.models import variable_shapes
from depth_jax.parity.samples import random_tensors, sample_batch
from depth_jax.training.task import Task
from depth_jax.models.tensors import flatten

jax.config.update("jax_enable_x64", True)  # So that no rounding can hide a fault.
config = load_config("demo", {"optimizer.name": "sgd", "optimizer.learning_rate": 1e-4, "optimizer.warmup_steps": 0})
task = Task(config, build_model(config, dtype=float), Framing((32, 32), 1.0, 1.0, 1.0, False), max_depth=10.0)
weights = jax.tree.map(lambda x: x.astype(float), random_tensors(flatten(variable_shapes(config))))
state = jax.jit(task.initial_state)(jax.random.key(0), weights)
images, depths = map(np.float64, sample_batch(8, (32, 32)))
depths[:3, 4:] = 0  # Devices hold unequal numbers of valid pixels.
views, step = {"image": images, "depth": depths}, lambda state, views: task.step(state, views, None, None)[0]
copies = jax.tree.map(lambda x: np.stack([x] * 4), state)
shares = jax.tree.map(lambda x: np.stack(np.split(x, 4)), views)
one, many, start = jax.jit(step), jax.pmap(step, "batch"), jax.device_get(state.tensors)
for _ in range(10):
    state, copies = one(state, views), many(copies, shares)
assert max(abs(x - start[name]).max() for name, x in state.trainable.items()) > 3e-4
last = jax.tree.map(lambda x: x[3], jax.device_get(copies.tensors))
chex.assert_trees_all_close(last, state.tensors, atol=1e-10, rtol=0)

# `shard_map` checks what `pmap` does not: that each gradient varies over the devices as its argument does.
from depth_jax.runtime import shardings
whole, split = shardings()
for model in (build_model(config), build_model(load_config("labeled:geometry", {"model.grid.widths": "2"}))):
    loss = lambda variables, x: jax.lax.pmean(model.apply(variables, x, train=False).mean(), "batch")
    loss = jax.shard_map(loss, mesh=whole.mesh, in_specs=(whole.spec, split.spec), out_specs=whole.spec)
    jax.eval_shape(jax.grad(loss), jax.eval_shape(lambda: model.init(jax.random.key(0), images, train=False)), images)
"""

# A collective gives up after 30 seconds. Afterwards both hosts stall before the loop, where a signal must reach them.
SLOW_LEADER = """
import time, jax
from depth_jax.training import loop

def prepare_run(*arguments, prepare=loop.prepare_run):
    time.sleep(35 * (jax.process_index() == 0))
    return prepare(*arguments)

loop.prepare_run, loop.claim = prepare_run, lambda *_: (print("They met", flush=True), time.sleep(100))
"""

SLICES = """
import jax, pytest
from depth_jax import runtime

type(jax.devices()[0]).slice_index = property(lambda device: device.id)  # As GPUs on two hosts have.
with pytest.raises(ValueError, match="multi-slice"):
    jax.make_mesh((2,), ("batch",))
assert runtime.shardings()[1].num_devices == 2
"""


def command(workdir):
    overrides = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
    return ["train", "--config", "demo", "--data", "generated-rooms:24", "--workdir", str(workdir), *overrides]


def python(*args, devices=1):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    return subprocess.Popen([sys.executable, *args], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err
    return out


def on_four_devices(workdir):
    out = finish(python("-m", "depth_jax", *command(workdir), devices=4))
    assert "4 x cpu" in out
    return out


def on_two_hosts(workdir):
    with socket.create_server(("127.0.0.1", 0)) as free:
        launch = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", "2", "--process-id"
    leader, other = map(finish, [python("-m", "depth_jax", *command(workdir), *launch, rank) for rank in "01"])
    assert "2 x cpu" in leader and "Training" not in other
    return leader


def halfway(finished, workdir):
    shutil.copytree(finished, workdir)
    shutil.rmtree(workdir / "checkpoints/10")
    (workdir / "model.safetensors").unlink()
    return workdir


def test_each_gives_the_same_weights_and_resumes_from_another(cli, unoptimised, tmp_path):
    assert main(command(tmp_path / "one")) == 0
    on_two_hosts(tmp_path / "two")
    assert "Resuming from step 5" in on_four_devices(halfway(tmp_path / "two", tmp_path / "two-four"))
    assert "Resuming from step 5" in cli(*command(halfway(tmp_path / "two", tmp_path / "two-one"))).out
    if os.environ.get("DEPTH_JAX_TEST_ALL"):
        on_four_devices(tmp_path / "four")
        for source, resume in ("one", on_four_devices), ("one", on_two_hosts), ("four", on_two_hosts):
            assert "Resuming" in resume(halfway(tmp_path / source, tmp_path / f"{source}-{resume.__name__}"))
        assert "Resuming" in cli(*command(halfway(tmp_path / "four", tmp_path / "four-one"))).out
    task = prepare_run(load_config("demo", SETTINGS | {"data.path": "generated-rooms:24"}), None).task
    start = jax.jit(task.initial_state)(jax.random.key(0, impl="rbg"), {}).trainable

    def outcome(workdir):
        tensors = flatten(TrainedModel.load(workdir).variables)
        losses = [json.loads(line)["loss"] for line in (workdir / "metrics.jsonl").read_text().splitlines()]
        return np.concatenate([np.ravel(tensors[name] - start[name]) for name in start]), losses

    moves, losses = outcome(tmp_path / "one")
    for found, theirs in map(outcome, tmp_path.iterdir()):
        # Rounding tips the odd ReLU, which changes a gradient by far more than the rounding itself.
        assert np.abs(found - moves).max() < 1e-4 and np.linalg.norm(found - moves) < 0.02 * np.linalg.norm(moves)
        assert theirs == pytest.approx(losses, rel=2e-4)


def test_hosts_wait_for_a_slow_leader_and_stop_when_told_to(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_LEADER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        launch = (
            "--coordinator",
            f"127.0.0.1:{free.getsockname()[1]}",
            "--processes",
            "2",
            "--plugin",
            tmp_path / "slow.py",
        )
    hosts = [python("-m", "depth_jax", *command(tmp_path / "run"), *launch, "--process-id", rank) for rank in "01"]
    try:
        for host in hosts:  # Gloo also writes here.
            assert any("They met" in line for line in host.stdout), host.stderr.read()
        for host in hosts:
            host.terminate()
        assert all(host.wait(10) for host in hosts)
    finally:
        for host in hosts:
            host.kill()


def test_devices_on_different_slices_make_one_mesh():
    finish(python("-c", SLICES, devices=2))


def test_the_step_gives_the_same_weights_under_pmap():
    finish(python("-c", PMAP, devices=4))


def test_an_incomplete_launch_is_refused(cli, tmp_path):
    assert cli(*command(tmp_path), "--processes", 2).refused("--coordinator", "--process-id")
