"""Choosing and checking how much coarser than the stored grid a model works."""

import math
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Literal

from pdeloom.base.errors import UsageError
from pdeloom.fields.coarsening import check_factor
from pdeloom.fields.description import Description

# The cells along an axis that `factor: auto` aims at, by the number of axes.
_USUAL_CELLS = {1: 32, 2: 16, 3: 16}


def divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


def possible_factors(sources: Sequence[Description]) -> list[int]:
    """Those that divide every grid and leave it more than one cell along each axis."""
    if not all(source.grid.is_even for source in sources):
        return [1]
    sizes = [size for source in sources for size in source.grid.shape]
    return [factor for factor in divisors(math.gcd(*sizes)) if factor == 1 or factor < min(sizes)]


def usual_factor(sources: Sequence[Description]) -> int:
    """Above 1 where the grids allow it, so that mUnet and HRE choose alike."""
    cells = geometric_mean(size for source in sources for size in source.grid.shape)
    ideal = cells / _USUAL_CELLS[sources[0].grid.ndim]
    return min(possible_factors(sources)[1:], key=lambda r: abs(math.log(r / ideal)), default=1)


def resolved_factor(sources: Sequence[Description], asked: int | Literal["auto"]) -> int:
    """Refuses sources that differ in dimension, or that the factor does not coarsen."""
    factor = usual_factor(sources) if asked == "auto" else asked
    if len({source.grid.formatted_kind for source in sources}) > 1:
        listed = ", ".join(
            f"'{s.name}' is {s.grid.dimensions}D{' (a mesh)' * bool(s.grid.mesh)}" for s in sources
        )
        raise UsageError(
            f"This model serves one dimension, but {listed}. Train on them apart, "
            "or use model.type=lattice."
        )
    for source in sources:
        try:
            check_factor(source, factor)
        except UsageError as error:
            raise UsageError(f"model.factor: {error}") from None
    return factor


def strides(ratio: int) -> list[int]:
    """The prime factors of a ratio between two grids, in ascending order."""
    first = next(iter(divisors(ratio)[1:]), None)
    return [first, *strides(ratio // first)] if first else []
