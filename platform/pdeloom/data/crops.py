"""Random crops of a large grid, read from a tiled copy of the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int
from torch import Tensor

from pdeloom.data.manifest import Clip
from pdeloom.data.reader import FrameReader
from pdeloom.fields.description import Grid
from pdeloom.fields.symmetry import Orientation

_PREFERRED_TILE = 16
# Near a crop's edge the model lacks context, so the loss ignores this fraction of each side.
_MARGIN = 1 / 8


class Crop(NamedTuple):
    """Where a batch's clips lie, in cells of the stored grid."""

    origins: Int[Tensor, "clip axis"]
    scored: Bool[Tensor, "clip *size"]


@dataclass(frozen=True)
class Cropping:
    grid: Grid
    # Both in cells of the stored grid. Crops are whole tiles.
    size: tuple[int, ...]
    tile: tuple[int, ...]

    @classmethod
    def of(cls, grid: Grid, side: int, unit: int) -> Self | None:
        """Crops about `side` long, tiled in multiples of `unit`; None if no axis can be cropped."""
        sizes, tiles = [], []
        for length in grid.shape:
            fitting = [n for n in range(unit, side // 2 + 1, unit) if length % n == 0]
            tile = min(fitting, key=lambda n: abs(math.log(n / _PREFERRED_TILE)), default=length)
            sizes.append(size := min(length, tile * max(1, round(side / tile))))
            tiles.append(tile if size < length else length)
        return None if tuple(sizes) == grid.shape else cls(grid, tuple(sizes), tuple(tiles))

    def origin(self, key: int) -> list[int]:
        random, found = np.random.default_rng(key), []
        for length, size, tile, wraps in self._axes():
            if wraps and size < length:
                found.append(tile * int(random.integers(length // tile)))
            else:
                # Few crops would touch a boundary, so those are oversampled.
                spare, last = size // tile // 2, (length - size) // tile
                found.append(tile * int(random.integers(-spare, last + spare + 1).clip(0, last)))
        return found

    def moved(self, origin: Sequence[int], turn: Orientation, shift: Sequence[int]) -> list[int]:
        """A crop's origin after its frame is rotated or reflected, and shifted."""
        starts = origin[::-1] if turn.swap else origin
        parts = zip(starts, turn.mirrors, shift, self.grid.shape, self.size, strict=True)
        return [((n - size - at if flips else at) + by) % n for at, flips, by, n, size in parts]

    def scored(self, origin: Sequence[int]) -> np.ndarray:
        inside, box = np.zeros(self.size, bool), []
        for at, (length, size, _, wraps) in zip(origin, self._axes(), strict=True):
            margin = math.ceil(_MARGIN * size) if size < length else 0
            low, high = (margin * (wraps or cut) for cut in (at > 0, at + size < length))
            box.append(slice(low, size - high))
        inside[tuple(box)] = True
        return inside

    def cut(self, values: np.ndarray, origins: Sequence[Sequence[int]]) -> np.ndarray:
        """Crop full frames [clip, ..., *grid] at the given origins."""
        found = []
        for one, origin in zip(values, origins, strict=True):
            for dim, (at, size) in enumerate(zip(origin, self.size, strict=True), -len(origin)):
                one = one.take(range(at, at + size), dim, mode="wrap")
            found.append(one)
        return np.stack(found)

    def read(
        self, tiled: FrameReader, clips: Sequence[Clip], origins: Sequence[Sequence[int]]
    ) -> np.ndarray:
        """Read crops [clip, time, field, *size] from a copy that stores each tile as a frame."""
        counts = [length // tile for length, _, tile, _ in self._axes()]
        spans = [size // tile for _, size, tile, _ in self._axes()]
        wanted = []
        for clip, origin in zip(clips, origins, strict=True):
            firsts = (at // tile for at, tile in zip(origin, self.tile, strict=True))
            places = np.ix_(*(first + np.arange(n) for first, n in zip(firsts, spans, strict=True)))
            tiles = np.ravel_multi_index(places, counts, "wrap").ravel().tolist()
            numbers = (t * math.prod(counts) + n for t, n in product(range(*clip[1:]), tiles))
            wanted += [Clip(clip.trajectory, number, number + 1) for number in numbers]
        found, ndim = tiled.read(wanted), len(counts)
        found = found.reshape(len(clips), -1, *spans, *found.shape[2:])
        order = (at for axis in range(ndim) for at in (2 + axis, 3 + ndim + axis))
        shape = (n * side for n, side in zip(spans, found.shape[-ndim:], strict=True))
        joined = found.transpose(0, 1, 2 + ndim, *order)
        return joined.reshape(*joined.shape[:3], *shape)

    def _axes(self) -> list[tuple[int, int, int, bool]]:
        return list(zip(self.grid.shape, self.size, self.tile, self.grid.periodic, strict=True))


def as_tiles(frames: np.ndarray, tile: Sequence[int]) -> np.ndarray:
    """[time, field, *grid] as [time * tile, field, *tile]."""
    ndim = len(tile)
    sides = (
        n for size, side in zip(frames.shape[2:], tile, strict=True) for n in (size // side, side)
    )
    order = (0, *range(2, 2 + 2 * ndim, 2), 1, *range(3, 3 + 2 * ndim, 2))
    return (
        frames.reshape(*frames.shape[:2], *sides)
        .transpose(order)
        .reshape(-1, frames.shape[1], *tile)
    )
