"""Data augmentation by the PDE's symmetries: reflections, rotations and shifts."""

from bisect import bisect_right
from itertools import accumulate
from typing import Literal

import numpy as np

from pdeloom.fields.description import Description
from pdeloom.fields.symmetry import Orientation, moved, transforms_of

# "known" uses the symmetries of a generated source's equation, forcing and boundary conditions.
# "shifts" also shifts imported sources along their periodic axes.
Augment = Literal["none", "known", "shifts"]


class Symmetries:
    """The transforms that map a source's solutions to solutions, with shifts in `unit` cells."""

    def __init__(self, source: Description, augment: Augment, unit: int = 1) -> None:
        self._source, self._unit, grid = source, unit, source.grid
        known = source.symmetries if augment != "none" else ()
        uneven = [axis is not None for axis in grid.coordinates or [None] * grid.ndim]
        slides = augment == "shifts" or bool(known)
        reach = tuple(
            slice(0, None if slides and wraps and not irregular else 1, unit)
            for wraps, irregular in zip(grid.periodic, uneven, strict=True)
        )
        allowed = [transforms_of(symmetry, grid.shape) for symmetry in known] or [
            (Orientation(False, (False,) * grid.ndim), np.ones(grid.shape, bool))
        ]
        self._turns, self._reach = [turn for turn, _ in allowed], allowed[0][1][reach].shape
        # For each rotation or reflection, the flat indices of its allowed shifts.
        self._shifts = [
            range(found.size) if (found := shifts[reach]).all() else np.flatnonzero(found)
            for _, shifts in allowed
        ]
        self._firsts = [0, *accumulate(map(len, self._shifts))]

    def __len__(self) -> int:
        return self._firsts[-1]

    def move(self, key: int) -> tuple[Orientation, list[int]]:
        """The rotation or reflection that `key` selects, and its shift in stored cells."""
        number = bisect_right(self._firsts, place := key % len(self)) - 1
        steps = np.unravel_index(self._shifts[number][place - self._firsts[number]], self._reach)
        return self._turns[number], [int(step) * self._unit for step in steps]

    def apply(
        self, clip: np.ndarray, key: int, of: Description | None = None, cropped: bool = False
    ) -> np.ndarray:
        """Apply the transform that `key` selects to frames on the stored grid or a coarser one.

        `of` describes frames other than the source's fields, such as an input's. A crop is only
        rotated or reflected, since its shift is applied to its origin.
        """
        turn, shift = self.move(key)
        factor = self._source.grid.shape[-1] // clip.shape[-1]
        return moved(clip, of or self._source, turn, [0 if cropped else n // factor for n in shift])
