"""More training clips for free: a mirrored or shifted solution is a solution too."""

from typing import Literal

import numpy as np

from pdeloom.fields.description import Description
from pdeloom.fields.symmetry import Turn, moved, moves_of

# known: the symmetries of a generated source's equation, forcing and boundary.
# shifts: those, and the user vouches that imported sources may shift along periodic axes.
Augment = Literal["none", "known", "shifts"]


class Symmetries:
    """The moves that take each trajectory of a source to another. Shifts are `unit` cells long."""

    def __init__(self, source: Description, augment: Augment, unit: int = 1) -> None:
        self._source, self._unit, grid = source, unit, source.grid
        known = source.symmetries if augment != "none" else ()
        uneven = [axis is not None for axis in grid.coordinates or [None] * grid.ndim]
        slides = augment == "shifts" or bool(known)
        reach = tuple(
            slice(0, None if slides and wraps and not irregular else 1, unit)
            for wraps, irregular in zip(grid.periodic, uneven, strict=True)
        )
        allowed = [moves_of(symmetry, grid.shape) for symmetry in known] or [
            (Turn(False, (False,) * grid.ndim), np.ones(grid.shape, bool))
        ]
        self._turns = [turn for turn, _ in allowed]
        # Each row is the number of a turn, then a shift along each axis.
        self._moves = np.argwhere(np.stack([shifts[reach] for _, shifts in allowed]))

    def __len__(self) -> int:
        return len(self._moves)

    def apply(self, clip: np.ndarray, key: int, of: Description | None = None) -> np.ndarray:
        """The move that `key` picks, on frames of the stored grid or of a coarsening of it.

        `of` describes frames other than the source's fields, such as those of an input.
        """
        number, *steps = self._moves[key % len(self)].tolist()
        factor = self._source.grid.shape[-1] // clip.shape[-1]
        shift = [step * self._unit // factor for step in steps]
        return moved(clip, of or self._source, self._turns[number], shift)
