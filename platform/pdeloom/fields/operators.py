"""Differences on a periodic staggered grid, for tensors [..., field, x(, y)].

Cell i is centred at (i + ½)h. Component d of a vector lies on each cell's upper face along axis d,
and a potential on its upper corner. Nothing here is a matrix product, so autocast leaves it alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def precise(x: Tensor) -> Tensor:
    """At least float32: in bfloat16 the identities between these operators hold to 1e-2 only."""
    return x if x.dtype == torch.float64 else x.float()


def difference(x: Tensor, dim: int) -> Tensor:
    """x[i] - x[i - 1], wrapping around."""
    return x - x.roll(1, dim)


def divergence(vector: Tensor, spacing: Sequence[float]) -> Tensor:
    """[..., 1, x(, y)] at cell centres, of a vector [..., axis, x(, y)] on faces."""
    ndim = len(spacing)
    components = precise(vector).split(1, -ndim - 1)
    first, *rest = (
        difference(component, axis - ndim) / h
        for axis, (component, h) in enumerate(zip(components, spacing, strict=True))
    )
    return sum(rest, first)


def without_divergence(vector: Tensor, spacing: Sequence[float]) -> Tensor:
    """The nearest vector [..., axis, x(, y)] that has none. It has the same means."""
    ndim, vector = len(spacing), precise(vector)
    dims, shape = tuple(range(-ndim, 0)), vector.shape[-ndim:]
    laplacian = vector.new_zeros(())
    for dim, size, h in zip(dims, shape, spacing, strict=True):
        count = size // 2 + 1 if dim == -1 else size
        turns = torch.arange(count, dtype=vector.dtype, device=vector.device) / size
        laplacian = laplacian[..., None] - (2 * torch.sin(torch.pi * turns) / h) ** 2
    sources = torch.fft.rfftn(divergence(vector, spacing), dim=dims)
    potential = torch.fft.irfftn(sources / laplacian.where(laplacian != 0, 1), shape, dims)
    slopes = [
        (potential.roll(-1, dim) - potential) / h for dim, h in zip(dims, spacing, strict=True)
    ]
    return vector - torch.cat(slopes, -ndim - 1)


def curl(potential: Tensor, spacing: Sequence[float]) -> Tensor:
    """The vector [..., 2, x, y] of a potential [..., 1, x, y]. It has no divergence and no mean."""
    potential = precise(potential)
    hx, hy = spacing
    return torch.cat([difference(potential, -1) / hy, difference(potential, -2) / -hx], -3)


def vorticity(velocity: Tensor, spacing: Sequence[float]) -> Tensor:
    """v_x - u_y as [..., 1, x, y] at the upper corners."""
    u, v = precise(velocity).split(1, -3)
    return (v.roll(-1, -2) - v) / spacing[0] - (u.roll(-1, -1) - u) / spacing[1]


def flux_update(x: Tensor, flux: Tensor, periodic: Sequence[bool]) -> Tensor:
    """Move amounts between neighbouring cells, which keeps each field's total.

    `flux` is [..., axis * field, x(, y)]: what leaves each cell through its upper face, for all
    fields along x and then along y. Nothing crosses the ends of an axis that is not periodic.
    """
    ndim, x = len(periodic), precise(x)
    for axis, leaving in enumerate(
        precise(flux).unflatten(-ndim - 1, (ndim, -1)).unbind(-ndim - 2)
    ):
        dim = axis - ndim
        if not periodic[axis]:
            inner = leaving.narrow(dim, 0, leaving.shape[dim] - 1)
            leaving = torch.cat([inner, torch.zeros_like(leaving.narrow(dim, 0, 1))], dim)
        x = x - difference(leaving, dim)
    return x
