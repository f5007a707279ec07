"""Turning an array that is larger than memory into the store's order of axes."""

import math
from bisect import bisect_left
from dataclasses import replace
from itertools import product
from typing import IO

import numpy as np

from pdeloom.importers.arrays import Array, Box
from pdeloom.importers.formats.contents import AXES, Variable

TILE_BYTES = 64 << 20


def restaged(variable: Variable, scratch: IO[bytes]) -> Array:
    """A copy in `scratch`: tiles that are cheap to read from the file, each one transposed."""
    array, tile = variable.array, _tile(variable.array)
    order = sorted(range(len(tile)), key=lambda axis: ("_", *AXES).index(variable.axes[axis]))
    # Where each tile starts in the scratch file, and its shape there, by its corner in the array.
    places: dict[tuple[int, ...], tuple[int, tuple[int, ...]]] = {}
    for corner in product(*(range(0, n, step) for n, step in zip(array.shape, tile, strict=True))):
        box = [slice(low, low + step) for low, step in zip(corner, tile, strict=True)]
        values = np.ascontiguousarray(array.read(*box).transpose(order), array.dtype)
        places[corner] = scratch.tell(), values.shape
        scratch.write(values.data)
    scratch.flush()

    def fetch(box: Box) -> np.ndarray:
        wanted = [range(n)[cut] for n, cut in zip(array.shape, box, strict=True)]
        result = np.empty([len(wanted[axis]) for axis in order], array.dtype)
        # A fresh mapping per read lets go of the pages.
        mapped = np.memmap(scratch, mode="r")
        for overlap in product(*map(_overlaps, wanted, tile)):
            corner, source, target = zip(*overlap, strict=True)
            start, shape = places[corner]
            values = np.ndarray(shape, array.dtype, mapped, start)
            result[tuple(target[a] for a in order)] = values[tuple(source[a] for a in order)]
        return result.transpose(np.argsort(order))

    return replace(array, fetch=fetch)


def _tile(array: Array) -> list[int]:
    """Whole chunks, as many as fit, along the axes that lie together on disk."""
    shape = array.shape
    tile = [min(c, n) for c, n in zip(array.chunks or [1] * len(shape), shape, strict=True)]
    for axis in range(len(shape)) if array.column_major else reversed(range(len(shape))):
        room = max(1, TILE_BYTES // (array.dtype.itemsize * math.prod(tile)))
        tile[axis] = min(shape[axis], tile[axis] * room)
    return tile


def _overlaps(wanted: range, step: int) -> list[tuple[int, slice, slice]]:
    """For each tile along an axis: its start, the wanted part of it, and where that part goes."""
    overlaps = []
    for low in range(wanted[0] // step * step, wanted[-1] + 1, step):
        target = slice(bisect_left(wanted, low), bisect_left(wanted, low + step))
        if part := wanted[target]:
            overlaps.append((low, slice(part[0] - low, part[-1] - low + 1, part.step), target))
    return overlaps
