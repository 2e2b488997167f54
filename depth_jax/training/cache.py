"""Views computed once and kept on disk, so that a frozen encoder or a teacher is paid for once."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from tqdm.auto import tqdm

from depth_jax.data.batches import Batch
from depth_jax.errors import UserError


def cached_views(folder: Path, views: Iterator[Batch], batches: int) -> dict[str, np.ndarray]:
    """The first `batches` of `views` as memory-mapped columns, from `folder` if an earlier run finished them."""
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        columns: dict[str, np.memmap] = {}
        for index in tqdm(range(batches), "cache views", leave=False, unit="batch", disable=None):
            batch = jax.device_get(next(views))
            columns = columns or _allocate(draft, batch, batches)
            for name, rows in batch.items():
                columns[name][index * len(rows) : (index + 1) * len(rows)] = rows
        for column in columns.values():
            column.flush()
        draft.rename(folder)
    return {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}


def _allocate(folder: Path, batch: dict[str, np.ndarray], batches: int) -> dict[str, np.memmap]:
    needed, free = 2 * batches * sum(rows.size for rows in batch.values()), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"Cached views need {needed / 1e9:.1f} GB, but {free / 1e9:.1f} are free. Lower train.cached_views."
        )
    return {
        name: np.lib.format.open_memmap(
            folder / f"{name}.npy", "w+", np.float16, (batches * len(rows), *rows.shape[1:])
        )
        for name, rows in batch.items()
    }
