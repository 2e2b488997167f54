"""Generated rooms with exact depth: boxes inside a box, ray-cast from a seed.

World axes are x right, y down and z forward, in metres, with the camera at the origin.
"""

import functools
import re

import numpy as np
from jaxtyping import Float

from depth_jax.camera import Camera
from depth_jax.data.frames import Dataset, Frame
from depth_jax.io.images import Depth, Pixels

NAME = "generated-rooms"
PATTERN = re.compile(rf"{NAME}(:(?P<count>[1-9]\d*))?")
COUNT = 600
SIZE = (120, 160)
CAMERA = Camera.centred(130.0, SIZE)
VERSION = 1  # Raise it when a seed's picture changes, so that prepared records are made again.

Box = Float[np.ndarray, "2 3"]  # The low and the high corner.


def generate(count: int) -> Dataset:
    """`count` rooms with one frame each. Every sixth is a test frame."""
    frames = [
        Frame(
            f"room{seed:05d}",
            SIZE,
            SIZE,
            CAMERA,
            load=functools.partial(render, seed),
            stamp=f"{NAME} {VERSION} {seed}",
            split="test" if seed % 6 == 5 else "train",
            scene=f"room{seed:05d}",
        )
        for seed in range(count)
    ]
    return Dataset(NAME, "generated", frames, max_depth=10.0, truth="filled")


def render(seed: int) -> tuple[Pixels, Depth]:
    rng = np.random.default_rng(seed)
    boxes, rays = furnish(rng), _rays(rng)
    # A ray is inside a box from the last slab that it enters to the first that it leaves.
    crossings = boxes[..., None, None] / rays
    enter, leave = crossings.min(1), crossings.max(1)
    near, far = enter.max(1), leave.min(1)
    distances = np.where((near < far) & (near > 0), near, np.inf)
    distances[0] = far[0]  # The room itself is seen from within.
    box, depth = distances.argmin(0), distances.min(0)
    axis = np.where(box == 0, leave[0].argmin(0), np.take_along_axis(enter, box[None, None], 0)[0].argmax(0))
    pixels = _shade(rng, rays * depth, 3 * box + axis, 3 * len(boxes))
    return pixels, depth.astype(np.float32)


def furnish(rng: np.random.Generator) -> Float[np.ndarray, "n 2 3"]:
    """The room, then its furniture."""
    floor, back = rng.uniform(1.2, 1.6), rng.uniform(2.0, 7.5)
    left, right = -rng.uniform(0.8, 3.0), rng.uniform(0.8, 3.0)
    boxes = [[[left, floor - rng.uniform(2.4, 3.0), -1.0], [right, floor, back]]]
    for _ in range(rng.integers(3, 8)):
        width, height, length = rng.uniform((0.4, 0.4, 0.4), (1.4, 1.5, 1.0))
        x, z = rng.uniform(left, right - width), rng.uniform(1.0, back - length)
        boxes.append([[x, floor - height, z], [x + width, floor, z + length]])
    return np.array(boxes, np.float32)


def _rays(rng: np.random.Generator) -> Float[np.ndarray, "3 h w"]:
    """Each advances one metre along the camera's axis, so that distance along it is depth."""
    rows, columns = np.indices(SIZE)
    x, y = (columns - CAMERA.cx) / CAMERA.fx, (rows - CAMERA.cy) / CAMERA.fy
    pitch, yaw = rng.uniform(0.0, 0.3), rng.uniform(-0.6, 0.6)
    y, z = y * np.cos(pitch) + np.sin(pitch), np.cos(pitch) - y * np.sin(pitch)
    rays = np.stack([x * np.cos(yaw) + z * np.sin(yaw), y, z * np.cos(yaw) - x * np.sin(yaw)])
    return np.where(rays == 0, 1e-9, rays).astype(np.float32)


def _shade(rng: np.random.Generator, points: Float[np.ndarray, "3 h w"], face: np.ndarray, faces: int) -> Pixels:
    """Gives each face checks or stripes of about one real size, lit by a lamp near the camera."""
    colours, pitches = rng.uniform(0.35, 1.0, (faces, 3)), rng.uniform(0.25, 0.35, faces)
    axis = face % 3
    u, v = (np.take_along_axis(points, (axis[None] + turn) % 3, 0)[0] / pitches[face] for turn in (1, 2))
    striped = (rng.random(faces) < 0.4)[face]
    pattern = np.tanh(4 * np.sin(np.pi * u) * np.where(striped, 1.0, np.sin(np.pi * v)))
    to_lamp = points - rng.uniform(-0.5, 0.5, (3, 1, 1))
    distance = np.linalg.norm(to_lamp, axis=0)
    facing = np.abs(np.take_along_axis(to_lamp, axis[None], 0)[0]) / distance
    light = (0.5 + 0.5 * facing) * (0.8 + 0.2 * pattern) * 1.3 / (1 + 0.2 * distance)
    pixels = colours[face] * light[..., None] + rng.normal(0, 0.01, (*SIZE, 3))
    return (255 * pixels.clip(0, 1)).astype(np.uint8)
