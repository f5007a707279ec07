"""Where grid points and tokens lie. It depends on the grid alone, so it is computed once."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pdeloom.base.constants import constant
from pdeloom.fields.description import Grid
from pdeloom.models.geometry.tiling import token_sides

# The attention bias is learned for offsets of up to this many tokens along each axis.
REACH = 7


@dataclass(frozen=True)
class Tokens:
    distance: Float[Tensor, "token token"]
    # For each pair, its place in a table of 2 * REACH + 1 offsets along each axis.
    offset: Int[Tensor, "token token"]


@dataclass(frozen=True)
class Geometry:
    """A line is treated as a plane that is one point and one token wide."""

    ndim: int
    # In the unit square.
    coordinates: Float[Tensor, "point 2"]
    # Per axis, from each token to each point, in lattice cells.
    to_points: tuple[Float[Tensor, "side length"], ...]
    tokens: Tokens


def _separation(a: Tensor, b: Tensor, side: int, wraps: bool) -> Tensor:
    difference = b[None] - a[:, None]
    return (difference + side / 2) % side - side / 2 if wraps else difference


@constant
def tokens_on(sides: tuple[int, ...], periodic: tuple[bool, ...], device: torch.device) -> Tokens:
    places = torch.cartesian_prod(*(torch.arange(float(side)) for side in sides)).view(
        -1, len(sides)
    )
    axes = zip(places.T, sides, periodic, strict=True)
    between = torch.stack([_separation(along, along, side, wraps) for along, side, wraps in axes])
    offset = torch.zeros_like(between[0]).long()
    for along in between.clamp(-REACH, REACH).long() + REACH:
        offset = offset * (2 * REACH + 1) + along
    return Tokens(between.norm(dim=0).to(device), offset.to(device))


@constant
def geometry(grid: Grid, offset: tuple[float, ...], tokens: int, device: torch.device) -> Geometry:
    axes = [
        torch.as_tensor((grid.positions(axis, offset[axis]) - low) / (high - low)).float()
        for axis, (low, high) in enumerate(grid.domain)
    ]
    axes += [torch.tensor([0.5])] * (2 - grid.ndim)
    periodic, sides = (*grid.periodic, False)[:2], token_sides(tokens, grid.shape)
    to_points = [
        _separation(torch.arange(side) + 0.5, along * side, side, wraps)
        for along, side, wraps in zip(axes, sides, periodic, strict=True)
    ]
    return Geometry(
        ndim=grid.ndim,
        coordinates=torch.cartesian_prod(*axes).to(device),
        to_points=tuple(axis.to(device) for axis in to_points),
        tokens=tokens_on(sides, periodic, device),
    )
