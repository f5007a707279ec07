"""Where the points of a grid lie, as features."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.base.constants import constant
from pdeloom.fields.description import Grid


@constant
def unit_axes(grid: Grid, shape: Sequence[int], device: torch.device) -> tuple[Tensor, ...]:
    """Along each axis, from 0 to 1, the centres of `shape`: the grid or a coarsening of it."""
    return tuple(
        torch.as_tensor((grid.replace(shape=shape).positions(axis, 0.5) - low) / (high - low))
        .float()
        .to(device)
        for axis, (low, high) in enumerate(grid.domain)
    )


def unit_coordinates(grid: Grid, like: Float[Tensor, "batch *grid channel"]) -> Tensor:
    """[x(, y), axis] for the points of `like`."""
    axes = unit_axes(grid, like.shape[1:-1], like.device)
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
