"""Finite differences of the newest frame, which show a point what pooling blurs."""

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.fields.description import Grid

# The first and the second along each of two axes. A line has zeros for the missing axis.
DERIVATIVES = 4


def derivatives(
    frame: Float[Tensor, "batch field point"], grid: Grid, trained: tuple[int, ...]
) -> Float[Tensor, "batch 4 field point"]:
    """In units of the spacing that the model was trained on, so they mean the same on any grid."""
    frame, found = frame.unflatten(-1, grid.shape), []
    for axis, (size, wraps) in enumerate(zip(grid.shape, grid.periodic, strict=True)):
        refinement = size / trained[axis]
        reach = max(1, round(refinement))
        places = (torch.arange(size, device=frame.device) + shift for shift in (reach, -reach))
        ahead, behind = (
            frame.index_select(2 + axis, place % size if wraps else place.clamp(0, size - 1))
            for place in places
        )
        unit = refinement / reach
        found += [(ahead - behind) * unit, (ahead + behind - 2 * frame) * unit**2]
    found += [torch.zeros_like(frame)] * (DERIVATIVES - len(found))
    return torch.stack(found, 1).flatten(3)
