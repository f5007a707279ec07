"""Differences on a periodic staggered grid, for tensors [..., field, x(, y)].

Cell i is centred at (i + ½)h. Component d of a vector lies on each cell's upper face along axis d,
and a potential on its upper corner. Nothing here is a matrix product, so autocast leaves it alone.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pdeloom.base.constants import constant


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


def project_divergence_free(vector: Tensor, spacing: Sequence[float]) -> Tensor:
    """Project a vector [..., axis, x(, y)] onto divergence-free fields, preserving its mean."""
    ndim, vector, unit = len(spacing), precise(vector), spacing[0]
    dims, shape = tuple(range(-ndim, 0)), tuple(vector.shape[-ndim:])
    axes = list(zip(vector.unbind(-ndim - 1), dims, spacing, strict=True))
    outflow = difference(*axes[0][:2])
    for component, dim, h in axes[1:]:
        outflow.add_(difference(component, dim), alpha=unit / h)
    inverse = _inverse_laplacian(shape, tuple(spacing), vector.device, vector.dtype)
    spectrum = torch.view_as_real(torch.fft.rfftn(outflow, dim=dims)) * inverse
    potential = torch.fft.irfftn(torch.view_as_complex(spectrum), shape, dims, "forward")
    return torch.stack(
        [c.sub(potential.roll(-1, d).sub_(potential), alpha=1 / (unit * h)) for c, d, h in axes],
        -ndim - 1,
    )


@constant
def _inverse_laplacian(
    shape: tuple[int, ...], spacing: tuple[float, ...], device: torch.device, dtype: torch.dtype
) -> Tensor:
    """Uses the discrete Laplacian's eigenvalues; the continuous ones would leave divergence."""
    laplacian = np.zeros(())
    for axis, (size, h) in enumerate(zip(shape, spacing, strict=True), 1):
        turns = np.arange(size // 2 + 1 if axis == len(shape) else size) / size
        laplacian = laplacian[..., None] - (2 * np.sin(np.pi * turns) / h) ** 2
    inverse = 1 / np.where(laplacian == 0, np.inf, laplacian * np.prod(shape))
    return torch.as_tensor(np.stack([inverse, inverse], -1)).to(device, dtype)


def curl(potential: Tensor, spacing: Sequence[float]) -> Tensor:
    """The curl [..., 2, x, y] of a potential [..., 1, x, y]: divergence-free, with zero mean."""
    potential = precise(potential)
    hx, hy = spacing
    return torch.cat([difference(potential, -1) / hy, difference(potential, -2) / -hx], -3)


def vorticity(velocity: Tensor, spacing: Sequence[float]) -> Tensor:
    """v_x - u_y as [..., 1, x, y] at the upper corners."""
    u, v = precise(velocity).split(1, -3)
    return (v.roll(-1, -2) - v) / spacing[0] - (u.roll(-1, -1) - u) / spacing[1]


def flux_update(x: Tensor, flux: Tensor, periodic: Sequence[bool]) -> Tensor:
    """A conservative update: move amounts between neighbouring cells, keeping each total.

    `flux` is [..., axis * field, x(, y)]: what leaves each cell through its upper face, for all
    fields along x and then along y. The flux through a non-periodic boundary is zero.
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
