"""Where a camera is, and which way its axes point."""

from typing import Any

import numpy as np

from depth_jax.errors import UserError, choose

# Each takes a point from optical axes to its own.
AXES = {
    "optical": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),  # x right, y down, z forward, as in OpenCV.
    "viewer": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),  # x right, y up, z backward, as in OpenGL and ARKit.
    "robot": ((0, 0, 1), (-1, 0, 0), (0, -1, 0)),  # x forward, y left, z up, as in ROS.
}


def to_world(axes: str, pose: Any = None) -> np.ndarray:
    """The 4x4 matrix that takes a point in optical axes to `axes`, and then through `pose`."""
    turn = np.eye(4)
    turn[:3, :3] = choose("axes", axes, AXES)
    return turn if pose is None else _as_matrix(pose) @ turn


def _as_matrix(pose: Any) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    try:
        numbers, matrix = np.asarray(pose, np.float64).ravel(), np.eye(4)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if len(numbers) not in (7, 12, 16) or not np.isfinite(numbers).all():
        raise UserError("A pose is a 4x4 or 3x4 matrix, or x, y, z and a quaternion qx, qy, qz, qw, all finite.")
    if len(numbers) > 7:
        matrix.flat[: len(numbers)] = numbers
    elif abs((length := np.linalg.norm(numbers[3:])) - 1) > 0.02:
        raise UserError(f"The pose's quaternion has length {length:.3g}; expected 1, after x, y and z.")
    else:
        matrix[:3] = np.c_[Rotation.from_quat(numbers[3:]).as_matrix(), numbers[:3]]
    rotation = matrix[:3, :3]
    is_rigid = np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02) and np.linalg.det(rotation) > 0
    if not (is_rigid and np.allclose(matrix[3], (0, 0, 0, 1))):
        raise UserError("The pose is not a rotation and a translation. Give its rows in turn, ending with 0, 0, 0, 1.")
    return matrix
