"""Where the points of a grid lie, as features."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.base.constants import constant
from pdeloom.fields.description import Grid
from pdeloom.models.interface import Context

_WAVENUMBERS = (1, 2, 4)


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


def cell_centres(shape: Sequence[int], device: torch.device | None = None) -> Tensor:
    """[*shape, axis] for equal cells that fill a box from 0 to 1."""
    axes = [(torch.arange(size, device=device) + 0.5) / size for size in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)


class PlaceEmbedding(nn.Module):
    """Adds a linear map of waves over the domain to features. It starts at nothing."""

    def __init__(self, ndim: int, width: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.weight = nn.Parameter(torch.zeros(width, 2 * len(_WAVENUMBERS) * ndim))

    def forward(self, x: Float[Tensor, "batch *grid width"], context: Context) -> Tensor:
        """`x` is on the stored grid coarsened by `factor`, or on a crop of that."""
        grid = context.description.grid
        angles = _angles_of_cells(tuple(size // self.factor for size in grid.shape), x.device)
        if (origins := context.origins) is not None:
            moves = _angles(origins / origins.new_tensor(grid.shape))
            corner = angles[tuple(map(slice, x.shape[1:-1]))]
            angles = corner + moves.view(len(moves), *[1] * grid.ndim, -1)
        waves = torch.cat([angles.sin(), angles.cos()], -1).to(self.weight.dtype)
        return x + nn.functional.linear(waves, self.weight).to(x.dtype)


def _angles(places: Float[Tensor, "... axis"]) -> Float[Tensor, "... wave"]:
    return torch.cat([2 * torch.pi * k * places for k in _WAVENUMBERS], -1)


@constant
def _angles_of_cells(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return _angles(cell_centres(shape, device))
