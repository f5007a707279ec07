"""Where grid points and tokens lie. It depends on the grid alone, so it is computed once."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pdeloom.base.constants import constant
from pdeloom.fields.description import Grid
from pdeloom.models.layers.tiling import token_sides

# The attention bias is learned for offsets of up to this many tokens along each axis.
REACH = 7


@dataclass(frozen=True)
class Geometry:
    """A line is treated as a plane that is one point and one token wide."""

    ndim: int
    # In the unit square.
    coordinates: Float[Tensor, "point 2"]
    # Per axis, from each token to each point, in lattice cells.
    to_points: tuple[Float[Tensor, "side length"], ...]
    token_distance: Float[Tensor, "token token"]
    # For each pair of tokens, its place in a table of (2 * REACH + 1)² offsets.
    token_offset: Int[Tensor, "token token"]


@constant
def geometry(grid: Grid, offset: tuple[float, ...], tokens: int, device: torch.device) -> Geometry:
    axes = [
        torch.tensor((grid.positions(axis, offset[axis]) - low) / (high - low)).float()
        for axis, (low, high) in enumerate(grid.domain)
    ]
    axes += [torch.tensor([0.5])] * (2 - grid.ndim)
    periodic, sides = (*grid.periodic, False), token_sides(tokens, grid.shape)

    def separation(a: Tensor, b: Tensor, axis: int) -> Tensor:
        difference, side = b[None] - a[:, None], sides[axis]
        return (difference + side / 2) % side - side / 2 if periodic[axis] else difference

    to_points = [
        separation(torch.arange(sides[axis]) + 0.5, axes[axis] * sides[axis], axis)
        for axis in range(2)
    ]
    places = torch.cartesian_prod(*(torch.arange(float(side)) for side in sides))
    between = torch.stack([separation(places[:, axis], places[:, axis], axis) for axis in range(2)])
    x, y = between.clamp(-REACH, REACH).long() + REACH
    return Geometry(
        ndim=grid.ndim,
        coordinates=torch.cartesian_prod(*axes).to(device),
        to_points=tuple(axis.to(device) for axis in to_points),
        token_distance=between.norm(dim=0).to(device),
        token_offset=(x * (2 * REACH + 1) + y).to(device),
    )
