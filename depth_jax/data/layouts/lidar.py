"""A KITTI lidar scan as a sparse depth map, projected as the published scores were."""

import functools
from pathlib import Path

import numpy as np
from jaxtyping import Float

from depth_jax.errors import UserError
from depth_jax.io.images import Depth, Pixels, read_photo


def files(photo: Path) -> tuple[Path, Path, Path]:
    """A photo's scan, and its day's two calibration files."""
    drive = photo.parents[2]
    scan = drive / "velodyne_points" / "data" / f"{photo.stem}.bin"
    return scan, drive.parent / "calib_cam_to_cam.txt", drive.parent / "calib_velo_to_cam.txt"


def load(photo: Path, scan: Path, cameras: Path, mount: Path, *, side: str, forward: bool) -> tuple[Pixels, Depth]:
    """With `forward`, depth is along the lidar's axis, not the camera's: 27 cm more, and the custom in testing."""
    pixels, values = read_photo(photo).pixels, np.fromfile(scan, "<f4")
    if not values.size or scan.stat().st_size % 16:
        raise UserError(f"{scan} is not a whole lidar scan; expected four float32 values a point.")
    points = values.reshape(-1, 4)[:, :3]
    points = points[points[:, 0] >= 0]
    matrix = _projection(cameras, mount, side)
    u, v, z = (points @ matrix[:, :3].T + matrix[:, 3]).T
    rows, columns = np.rint(v / z) - 1, np.rint(u / z) - 1  # The offset is a legacy of MATLAB's indices.
    height, width, _ = pixels.shape
    seen = (z > 0) & (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    depth = np.full((height, width), np.inf, np.float32)
    np.minimum.at(depth, (rows[seen].astype(int), columns[seen].astype(int)), (points[:, 0] if forward else z)[seen])
    return pixels, np.nan_to_num(depth, posinf=0)


def _projection(cameras: Path, mount: Path, side: str) -> Float[np.ndarray, "3 4"]:
    camera = functools.partial(_matrix, cameras)
    to_camera = camera("R_rect_00", 3) @ np.hstack([_matrix(mount, "R", 3), _matrix(mount, "T", 1)])
    return camera(f"P_rect_{side[-2:]}", 4) @ np.vstack([to_camera, [0, 0, 0, 1]])


def _matrix(path: Path, key: str, columns: int) -> np.ndarray:
    try:
        values = dict(line.partition(":")[::2] for line in path.read_text(encoding="utf-8-sig").splitlines())
        return np.array(values[key].split(), float).reshape(3, columns)
    except (KeyError, ValueError) as error:
        raise UserError(f"{path} has no readable {key}; expected a line of {3 * columns} numbers.") from error
