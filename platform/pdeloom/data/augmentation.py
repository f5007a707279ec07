"""More training clips for free: a mirrored or shifted solution is a solution too."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from pdeloom.data.manifest import Source
from pdeloom.data.recipe import recipe_of
from pdeloom.fields.description import Description
from pdeloom.fields.symmetry import Turn, moved, turns
from pdeloom.solvers.equation import Equation

# known: the symmetries of a generated source's equation, forcing and boundary.
# shifts: those, and the user vouches that imported sources may shift along periodic axes.
Augment = Literal["none", "known", "shifts"]


class Symmetries:
    """The moves that take each trajectory of a source to another. Shifts are `unit` cells long."""

    def __init__(self, source: Source, augment: Augment, unit: int = 1) -> None:
        self._source = description = source.description
        self._unit = unit
        recipe, grid = recipe_of(source), description.grid
        identity = Turn(False, (False,) * grid.ndim)
        uneven = [axis is not None for axis in grid.coordinates or [None] * grid.ndim]
        slides = augment == "shifts" or (augment == "known" and recipe is not None)
        reach = tuple(
            slice(0, None if slides and wraps and not irregular else 1, unit)
            for wraps, irregular in zip(grid.periodic, uneven, strict=True)
        )
        allowed = [(identity, np.ones(grid.shape, bool))]
        if recipe is not None and augment != "none":
            whole = recipe.replace(fields=None).description()
            allowed = list(_keeping_the_forcing(recipe.pde(), whole))
            stored = set(description.field_names)
            # A component that is stored without the others no longer knows its direction.
            if any(
                f.vector and f.name in stored for f in set(whole.fields) - {*description.fields}
            ):
                allowed = allowed[:1]
        self._turns = [turn for turn, _ in allowed]
        # Each row is the number of a turn, then a shift along each axis.
        self._moves = np.argwhere(np.stack([shifts[reach] for _, shifts in allowed]))

    def __len__(self) -> int:
        return len(self._moves)

    def apply(self, clip: np.ndarray, key: int) -> np.ndarray:
        """The move that `key` picks, on frames of the stored grid or of a coarsening of it."""
        number, *steps = self._moves[key % len(self)].tolist()
        factor = self._source.grid.shape[-1] // clip.shape[-1]
        shift = [step * self._unit // factor for step in steps]
        return moved(clip, self._source, self._turns[number], shift)


def _keeping_the_forcing(
    equation: Equation, source: Description
) -> Iterator[tuple[Turn, np.ndarray]]:
    """Each of the equation's turns, and for every shift whether the two restore the forcing."""
    forcing = np.broadcast_to(equation.forcing_by_field(source.grid).numpy(), source.frame_shape)
    axes, energy = tuple(range(1, forcing.ndim)), np.square(forcing).sum()
    spectrum = np.fft.rfftn(forcing, axes=axes)
    for turn in turns(source):
        if (sign := equation.sign_under(turn)) is not None:
            turn = turn._replace(sign=sign)
            turned = np.fft.rfftn(moved(forcing, source, turn, [0] * len(axes)), axes=axes)
            # A correlation reaches the energy only where the two are equal.
            overlap = np.fft.irfftn(spectrum * turned.conj(), source.grid.shape, axes).sum(0)
            yield turn, overlap >= energy * (1 - 1e-10)
