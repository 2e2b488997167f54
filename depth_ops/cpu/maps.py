"""How kernels find their way around a map."""

import numpy as np

from depth_ops.cpu.target import LANES, leaf, routine
from depth_ops.cpu.tiles import Rows, load, spaced, store, zeros


@routine
def lattice(counts: tuple[int, int, int], steps: tuple[int, int, int]) -> np.ndarray:
    """The offsets of a box of points, in row-major order."""
    offsets = np.empty(counts[0] * counts[1] * counts[2], np.int64)
    index = np.uint64(0)
    for i in range(counts[0]):
        for j in range(counts[1]):
            for k in range(counts[2]):
                offsets[index] = i * steps[0] + j * steps[1] + k * steps[2]
                index += np.uint64(1)
    return offsets


@routine
def line(count: int, step: int) -> np.ndarray:
    return lattice((1, 1, count), (0, 0, step))


@routine
def shifted(rows: Rows, left: int) -> Rows:
    return Rows(rows.data[left:], rows.starts)


@leaf
def share(index: int, parts: int, total: int, unit: int) -> tuple[int, int]:
    """The start and the stop of one of `parts` nearly equal parts of `total`, each starting on a multiple of `unit`."""
    units = -(-total // unit)
    return index * units // parts * unit, min((index + 1) * units // parts * unit, total)


@leaf
def skewed(count: int) -> int:
    """Room for `count` floats in whole panels, and an odd number of cache lines, so that rows evict no others."""
    return (-(-count // LANES) * LANES + 15) // 16 * 16 | 16


@leaf
def copy(source: np.ndarray, start: int, target: np.ndarray, place: int, count: int) -> None:
    row = zeros(1, LANES)
    for i in range(0, count, LANES):
        store(load(row, spaced(row, source, start, 0), i, count - i), spaced(row, target, place, 0), i, count - i)


@leaf
def clear(target: np.ndarray, place: int, count: int) -> None:
    row = zeros(1, LANES)
    for i in range(0, count, LANES):
        store(row, spaced(row, target, place, 0), i, count - i)


@leaf
def crop(x: np.ndarray, corner: tuple[int, int, int], out: np.ndarray) -> None:
    """Fills `out` from `x`, both (rows, columns, floats), from `corner` on. Whatever lies outside `x` is zero."""
    (height, width, length), (rows, columns, floats), (top, left, front) = x.shape, out.shape, corner
    first, last = max(-left, 0), min(width - left, columns)
    for row in range(rows):
        place, start = row * columns * floats, ((top + row) * width + left) * length
        if not 0 <= top + row < height:
            clear(out, place, columns * floats)
        elif floats == length:
            clear(out, place, first * floats)
            copy(x, start + first * length, out, place + first * floats, (last - first) * length)
            clear(out, place + last * floats, (columns - last) * floats)
        else:
            clear(out, place, columns * floats)
            for column in range(first, last):
                copy(x, start + column * length, out, place + column * floats - front, length)
