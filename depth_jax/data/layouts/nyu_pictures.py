"""NYU Depth v2 as pictures: BTS's copy and DenseDepth's."""

import functools
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from depth_jax.data.frames import Dataset, Source, stamp
from depth_jax.data.layouts import nyu
from depth_jax.data.layouts.search import find, load_pair
from depth_jax.errors import UserError, some
from depth_jax.io.images import Depth, Pixels
from depth_jax.io.tables import read_list

MILLIMETRES = 1000.0
EIGHT_BITS = 25.5  # DenseDepth's training frames put 10 m at 255.

_DENSEDEPTH = re.compile(r"(.*/)?(nyu2_train/[^/]+/\d+\.jpg|nyu2_test/\d+_colors\.png)")


def read_bts(source: Source) -> Dataset | None:
    photos = list(find(source.path, r"rgb_\d+\.jpg", 5))
    if not photos:
        return None
    if any(photo.parent.parent.name == "sync" for photo in photos):  # Its rooms include the labelled training frames.
        photos = [photo for photo in photos if photo.parts[-4:-2] != ("official_splits", "train")]
    frames, scale = [], source.depth_scale or MILLIMETRES
    for photo in _listed(photos, source):
        depth = photo.with_name(photo.stem.replace("rgb", "sync_depth") + ".png")
        load, stamped = functools.partial(load_pair, photo, depth, scale), stamp(photo, depth, scale=scale)
        frames.append(nyu.file_frame(photo, load, stamped, is_test=photo.parent.parent.name.lower() == "test"))
    return nyu.dataset("BTS", frames, "raw")


def read_densedepth(source: Source) -> Dataset | None:
    archive = None
    paths = [path for folder in find(source.path, "nyu2_(train|test)", 3) for path in find(folder, r".*\.(jpg|png)", 2)]
    if not paths:
        is_given = source.path.suffix.lower() == ".zip"
        archive = source.path if is_given else next(find(source.path, r"nyu_data\.zip", 1), None)
    if archive:
        opened = archive, stamp(archive)
        paths = sorted(archive / name for name in _open_zip(*opened).namelist())
    if not (photos := [path for path in paths if _DENSEDEPTH.fullmatch(path.as_posix())]):
        return None
    frames = []
    for photo in _listed(photos, source):
        is_test = photo.parent.name == "nyu2_test"
        depth = photo.with_name(photo.name.replace("colors", "depth")).with_suffix(".png")
        scale = source.depth_scale or (MILLIMETRES if is_test else EIGHT_BITS)
        if archive:
            load = functools.partial(_load_zipped, *opened, photo, depth, scale)
            stamped = stamp(of=(opened, photo, scale))
        else:
            load, stamped = functools.partial(load_pair, photo, depth, scale), stamp(photo, depth, scale=scale)
        frames.append(nyu.file_frame(photo, load, stamped, is_test=is_test))
    return nyu.dataset("DenseDepth", frames, "filled")


def _listed(photos: Iterable[Path], source: Source) -> list[Path]:
    """The photos that the split file names by folder and file, or with no such file, all of them."""
    if not source.split_file:
        return list(photos)
    known = {f"{photo.parent.name}/{photo.name}".lower(): photo for photo in photos}
    rows = read_list(source.split_file, r"([^/ ]+/[^/ ]+\.(?:jpg|png))", "FOLDER/PHOTO")
    names = dict.fromkeys(row[1] for row in rows)
    if missing := [name for name in names if name not in known]:
        raise UserError(f"{source.split_file} lists photos that {source.path} lacks: {some(missing)}.")
    return [known[name] for name in names]


@functools.lru_cache(1)  # Listing a hundred thousand members takes a second.
def _open_zip(archive: Path, stamp: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(archive)
    except zipfile.BadZipFile as error:
        raise UserError(f"{archive} is not a readable zip file: {error}") from error


def _load_zipped(archive: Path, stamp: str, photo: Path, depth: Path, scale: float) -> tuple[Pixels, Depth]:
    def read(path: Path) -> bytes:
        try:
            return _open_zip(archive, stamp).read(path.relative_to(archive).as_posix())
        except (KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"{path} is missing or damaged.") from error

    return load_pair(photo, depth, scale, (read(photo), read(depth)))
