import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from depth_jax import build_model, load_config
from depth_jax.camera import Camera, Framing
from depth_jax.configs import variants
from depth_jax.data import rooms
from depth_jax.models import variable_shapes
from depth_jax.models.tensors import flatten
from depth_jax.parity.samples import random_tensors
from depth_jax.training import teacher
from depth_jax.training.feed import jit_step
from depth_jax.training.parts import split_frozen
from depth_jax.training.step import TrainState, make_schedule, train_step
from depth_jax.training.task import Task

KEY = jax.random.key(0, impl="rbg")


def make_task(config, dtype=None):
    framing = Framing.of(rooms.CAMERA, rooms.SIZE, config.data.size, config.data.view)
    return Task(config, build_model(config, dtype=dtype), framing, max_depth=10.0)


def records(batch):
    pixels, depth = rooms.render(0)
    record = {
        "image": pixels,
        "depth": np.uint16(1000 * depth),
        "depth_unit": np.float32(1e-3),
        "focal": np.float32([130, 130]),
    }
    return {name: np.stack([x] * batch) for name, x in record.items()}


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in variants("cgn_nyu") if name != "cgn_nyu:unet_resnet152"),  # Its parts are the others'.
        "cgn_kitti:proposed2",
        *variants("cgn_upsamplers"),
        "labeled:indoor_base",
        "bgrid_nyu:full",
        "bgrid_nyu:geometry",
    ],
)
def test_the_step_lowers_for_tpu_and_cuda_in_bfloat16(name):
    config = load_config(name)
    task = make_task(config, jnp.bfloat16)
    state = jax.eval_shape(task.initial_state, KEY, {})
    traced = jit_step(task, config.data.size).trace(state, records(config.train.batch_size), None)
    chex.assert_trees_all_equal_shapes_and_dtypes(traced.out_info[0], state)
    for platform in ("tpu", "cuda"):
        assert "bf16" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("name", "encoder"),
    [
        ("cgn_nyu:proposed1", "mobilenet_v1"),
        *((name, "mobilenet_mini") for name in ("cgn_kitti:fastdepth2", *variants("cgn_upsamplers"))),
    ],
)
def test_a_step_moves_every_kernel(name, encoder, unoptimised):
    config = load_config(name, {"data.size": (64, 64), "model.encoder": encoder, "optimizer.weight_decay": 0.0})
    task, tensors = make_task(config), random_tensors(flatten(variable_shapes(config)))
    state, loss = jit_step(task, (64, 64))(jax.jit(task.initial_state)(KEY, tensors), records(2), None)
    assert 0 < loss < 10 and state.step == 1
    moves = [np.abs(x - tensors[key]).max() for key, x in jax.device_get(state.trainable).items() if "kernel" in key]
    assert 0 < np.min(moves) <= np.max(moves) < np.inf


def test_accumulated_parts_give_the_whole_batchs_update():
    def objective(tensors, batch, key):
        return jnp.mean(jnp.square(batch["x"] @ tensors["w"] - 1)), {"parts": tensors["parts"] + 1}

    optimizer, trainable = optax.sgd(0.1), {"w": jnp.arange(3.0)}
    state = TrainState(jnp.array(0), trainable, {"parts": jnp.array(0)}, optimizer.init(trainable))
    batch = {"x": np.random.default_rng(0).normal(size=(8, 3))}
    (whole, loss), (parts, mean) = (
        train_step(state, batch, KEY, loss_of=objective, optimizer=optimizer, accumulate=n) for n in (1, 4)
    )
    chex.assert_trees_all_close((parts.trainable, mean), (whole.trainable, loss), rtol=1e-5)
    assert parts.frozen["parts"] == 4


def test_the_papers_rate_falls_to_a_fifth_every_five_epochs():
    config = load_config("cgn_nyu")
    schedule, epoch = make_schedule(config.optimizer, config.train.steps), 47_584 // 128
    rates = [schedule(step) for step in (0, 5 * epoch - 1, 5 * epoch, 30 * epoch - 1)]
    assert rates == pytest.approx([0.1, 0.1, 0.02, 0.1 * 0.2**5])


def test_with_adapters_nothing_else_of_the_encoder_learns():
    tensors = flatten(variable_shapes(load_config("labeled:indoor_base")))
    trainable, frozen = split_frozen(tensors, ("decoder/tail",), adapters=True)
    assert sum(x.size for name, x in trainable.items() if "encoder" in name) == 12 * 16 * (4 * 768 + 2 * 1920)
    assert (
        "params/decoder/tail/project/kernel" in frozen
        and "params/decoder/upsampler/vertical/expand/kernel" in trainable
    )


def test_a_teachers_depth_arrives_at_the_students_focal_length(tiny):
    pixels, frame = rooms.render(0)[0], rooms.SIZE
    student = Framing.of(Camera.centred(200.0, frame), frame, (96, 128), (1.0, 1.0))
    label = jax.jit(functools.partial(teacher.label, tiny, hints=False), static_argnums=(2, 3))
    depth = label(tiny.variables, {"image": pixels[None] / 255, "focal": np.ones((1, 2))}, (96, 128), student)[
        "teacher_depth"
    ]
    assert np.median(depth) == pytest.approx(np.median(tiny(pixels, focal=200).depth), rel=0.02)
