"""The symmetries of an equation together with its forcing and boundary conditions."""

from collections.abc import Iterator

import numpy as np

from pdeloom.fields.description import Description, Symmetry
from pdeloom.fields.symmetry import moved, symmetry_of, turns
from pdeloom.solvers.equation import Equation


def symmetries_of(equation: Equation, source: Description) -> Iterator[Symmetry]:
    """Each rotation or reflection of the equation, with the shifts that restore the forcing."""
    forcing = np.broadcast_to(equation.forcing_by_field(source.grid).numpy(), source.frame_shape)
    axes, energy = tuple(range(1, forcing.ndim)), np.square(forcing).sum()
    spectrum = np.fft.rfftn(forcing, axes=axes)
    for turn in turns(source):
        if (sign := equation.sign_under(turn)) is not None:
            turn = turn._replace(sign=sign)
            turned = np.fft.rfftn(moved(forcing, source, turn, [0] * len(axes)), axes=axes)
            # The cross-correlation equals the energy only at shifts where the two fields coincide.
            overlap = np.fft.irfftn(spectrum * turned.conj(), source.grid.shape, axes).sum(0)
            if (shifts := overlap >= energy * (1 - 1e-10)).any():
                yield symmetry_of(turn, shifts)
