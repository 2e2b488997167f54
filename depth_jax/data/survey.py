"""Looking a data set over."""

import collections

import numpy as np

from depth_jax.data import Dataset
from depth_jax.data.frames import spread
from depth_jax.io import pictures
from depth_jax.io.files import PathLike


def survey(dataset: Dataset, contact_sheet: PathLike) -> str:
    """Checks the frames, draws some, and describes them."""
    dataset.check_unit()
    rows = []
    for frame in spread(dataset.frames, 100):
        depth = frame.decode(dataset.max_depth).depth
        rows.append((depth.min(where=depth > 0, initial=np.inf), depth.max(), np.mean(depth == 0)))
    shown = [frame.decode(dataset.max_depth) for frame in spread(dataset.frames, 8)]
    pairs = [(example.image, example.depth) for example in shown]
    pictures.save_picture(contact_sheet, pictures.comparison(pairs, [x.name for x in shown], []))
    splits = collections.Counter(frame.split or "for any split" for frame in dataset.frames)
    nearest, farthest, holes = np.transpose(rows)
    return (
        f"{dataset.name}, in the layout {dataset.layout!r}, with {dataset.truth} depth.\n{dataset.cameras}\n"
        f"Frames: {', '.join(f'{count} {split}' for split, count in splits.items())}\n"
        f"In {len(rows)} of them, depth runs from {nearest.min():.2f} to {farthest.max():.2f} m, "
        f"and {holes.mean():.1%} of pixels are holes. Contact sheet: {contact_sheet}"
    )
