"""Finite differences in time and space, which show a point what pooling blurs."""

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.models.layers.convolution import wrapped


def changes_and_newest(frames: Tensor, change: Tensor, dim: int = 1) -> Tensor:
    """The changes along time, over their typical size, and then the newest frame."""
    return torch.cat([frames.diff(dim=dim) / change, frames.narrow(dim, -1, 1)], dim)


def derivative_count(dimensions: int) -> int:
    """The first and the second along each axis. A line has zeros for a second axis."""
    return 2 * max(2, dimensions)


def derivatives(
    frame: Float[Tensor, "batch field *grid"], grid: Grid, trained: tuple[int, ...]
) -> Float[Tensor, "batch derivative field *grid"]:
    """In units of the spacing that the model was trained on, so they mean the same on any grid."""
    found = []
    for axis, (size, wraps) in enumerate(zip(grid.shape, grid.periodic, strict=True)):
        refinement = size / trained[axis]
        reach = max(1, round(refinement))
        ahead, behind = _neighbours(frame, 2 + axis, min(reach, size), wraps)
        unit = refinement / reach
        found += [(ahead - behind) * unit, (ahead + behind - 2 * frame) * unit**2]
    found += [torch.zeros_like(frame)] * (derivative_count(grid.ndim) - len(found))
    return torch.stack(found, 1)


def _neighbours(x: Tensor, dim: int, reach: int, wraps: bool) -> tuple[Tensor, Tensor]:
    """Beyond an end that does not wrap, the value at that end."""
    size = x.shape[dim]
    if wraps:
        padded = wrapped(x, dim, reach)
    else:
        first, last = x.narrow(dim, 0, 1), x.narrow(dim, size - 1, 1)
        padded = torch.cat([*[first] * reach, x, *[last] * reach], dim)
    return padded.narrow(dim, 2 * reach, size), padded.narrow(dim, 0, size)
