"""What the papers report, and the config of each row. The other rows of a table are set against its first."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from depth_jax.configs import labeled


class Table(NamedTuple):
    config: str  # The rows are its variants.
    protocol: str
    short: Mapping[str, Any]  # The changes for a small-scale test.
    columns: tuple[str, ...]
    rows: Mapping[str, tuple[float, ...]]  # The paper's figures in the first columns, if it has the row.


_CGN = labeled.SHORT, ("d1", "d2", "d3", "abs_rel", "rmse")

TABLES = {
    "cgn2": Table(
        "cgn_nyu",
        "nyu-fastdepth",
        *_CGN,
        {
            "proposed2": (0.776, 0.944, 0.984, 0.163, 0.559),
            "fastdepth2": (0.778, 0.943, 0.983, 0.164, 0.568),
            "proposed1": (0.770, 0.944, 0.985, 0.160, 0.569),
            "fastdepth1": (0.779, 0.946, 0.983, 0.162, 0.565),
        },
    ),
    "cgn3": Table(
        "cgn_nyu",
        "nyu-fastdepth",
        *_CGN,
        {
            "proposed3": (0.811, 0.957, 0.988, 0.146, 0.520),
            "unet_resnet50": (0.809, 0.957, 0.988, 0.145, 0.520),
            "proposed4": (0.831, 0.964, 0.991, 0.137, 0.492),
            "unet_resnet152": (0.822, 0.959, 0.988, 0.141, 0.507),
            "proposed5": (0.827, 0.964, 0.990, 0.133, 0.499),
        },
    ),
    "cgn4": Table(
        "cgn_kitti",
        "kitti-eigen",
        *_CGN,
        {
            "proposed2": (0.868, 0.970, 0.993, 0.107, 4.259),
            "fastdepth2": (0.860, 0.968, 0.992, 0.111, 4.426),
            "proposed3": (0.889, 0.977, 0.994, 0.098, 3.977),
            "unet_resnet50": (0.878, 0.975, 0.994, 0.104, 4.051),
            "proposed4": (0.901, 0.980, 0.995, 0.093, 3.850),
            "unet_resnet152": (0.886, 0.976, 0.995, 0.101, 4.007),
        },
    ),
    "cgn5": Table(
        "cgn_upsamplers",
        "nyu-fastdepth",
        *_CGN,
        {
            "csr": (0.780, 0.946, 0.985, 0.160, 0.558),
            "bilinear": (0.777, 0.945, 0.984, 0.159, 0.561),
            "spc_seq": (0.774, 0.944, 0.984, 0.162, 0.569),
            "spc_oneshot": (0.778, 0.946, 0.985, 0.161, 0.557),
            "unpack_seq": (0.777, 0.945, 0.985, 0.161, 0.561),
            "unpack_oneshot": (0.773, 0.945, 0.984, 0.164, 0.563),
        },
    ),
    "bgrid": Table(
        "bgrid_nyu",
        "bgrid",
        labeled.SHORT_GRID,
        ("scaled_rmse", "scaled_log10", "mssim", "derm", "d1", "rmse"),
        {
            "full": (0.1857, 0.2070, 0.9145, 0.6523),
            "rgb_seg_edge": (0.2078, 0.2456, 0.7758, 0.4222),
            "rgb_seg": (0.2089, 0.2442, 0.7482, 0.3608),
            "rgb_edge": (0.2321, 0.2745, 0.7565, 0.4007),
            "rgb": (),
        },
    ),
}
