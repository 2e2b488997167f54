"""One reader for each way that people hold their frames. A reader gives None for files that are not its kind."""

from collections.abc import Callable

from depth_jax.data.frames import Dataset, Source
from depth_jax.data.layouts import captures, folder, kitti, nyu, nyu_pictures

READERS: dict[str, Callable[[Source], Dataset | None]] = {
    "nerfstudio's transforms.json, with depth": captures.read_nerfstudio,
    "TUM's rgb.txt and depth.txt": captures.read_tum,
    "your own rgb/, images/ or color/, and depth/": folder.read,
    "NYU's labelled .mat": nyu.read_mat,
    "FastDepth's .h5 folders": nyu.read_h5,
    "a prepared TFDS nyu_depth_v2": nyu.read_tfds,
    "DenseDepth's nyu2_train and nyu2_test, zipped or not": nyu_pictures.read_densedepth,
    "BTS's sync and official_splits": nyu_pictures.read_bts,
    "KITTI's raw drives, with lidar or annotated depth": kitti.read_drives,
    "KITTI's val_selection_cropped": kitti.read_selection,
}
