"""Moving frames between two coarsenings of one source's grid."""

import math

import torch
from torch import Tensor

from pdeloom.fields.coarsening import (
    CENTRE,
    check_factor,
    coarsen,
    coarsen_description,
    is_staggered,
)
from pdeloom.fields.description import Description
from pdeloom.fields.interpolation import interpolate_cells, interpolate_faces


def resample(x: Tensor, stored: Description, have: int, want: int, centred: bool = False) -> Tensor:
    """Frames on the stored grid coarsened by `have`, moved to that grid coarsened by `want`.

    With `centred`, all but staggered vectors are interpolated as if they lay at cell centres.
    """
    if have == want:
        return x
    check_factor(stored, want)
    common = math.gcd(have, want)
    between = coarsen_description(stored, common)
    if common < have:
        x = _interpolate(x, between, have // common, centred)
    return coarsen(x, between, want // common)


def _interpolate(x: Tensor, fine: Description, factor: int, centred: bool) -> Tensor:
    grid, dim = fine.grid, -fine.grid.ndim - 1
    offsets = [(CENTRE, CENTRE) if centred else field.offset for field in fine.fields]
    by_field = zip(x.split(1, dim), offsets, strict=True)
    result = torch.cat([interpolate_cells(f, factor, grid.periodic, at) for f, at in by_field], dim)
    for vector in {field.vector for field in fine.fields if field.vector}:
        if is_staggered(fine, vector) and all(grid.periodic):
            members = torch.tensor(fine.components(vector), device=x.device)
            faces = interpolate_faces(x.index_select(dim, members), factor, grid.ndim)
            result = result.index_copy(dim, members, faces)
    return result
