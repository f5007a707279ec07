"""From a coarse grid to one `factor` times as fine, for tensors [..., field, x(, y)]."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pdeloom.fields.operators import precise


def repeat_cells(x: Tensor, factor: int, ndim: int) -> Tensor:
    """Each fine cell copies the coarse cell that it lies in."""
    x = precise(x)
    for dim in range(-ndim, 0):
        x = x.repeat_interleave(factor, dim)
    return x


def interpolate_cells(
    x: Tensor, factor: int, periodic: Sequence[bool], offset: Sequence[float] = (0.5, 0.5, 0.5)
) -> Tensor:
    """Linear between cell centres; constant beyond the last centre of a non-periodic axis.

    Averaging the result smooths `x` and does not return it. Along an axis whose `offset` is 0 or
    1, the values lie on faces instead.
    """
    x = precise(x)
    for dim, wraps in enumerate(periodic, -len(periodic)):
        size = x.shape[dim]
        # Positions are integers in units of half a fine cell, from the first coarse value.
        halves = {0.0: 0, 1.0: 2}.get(offset[dim + len(periodic)], 1)
        place = 2 * torch.arange(size * factor, device=x.device) + halves * (1 - factor)
        lower = place.div(2 * factor, rounding_mode="floor")
        below, above = (i % size if wraps else i.clamp(0, size - 1) for i in (lower, lower + 1))
        x = _blend(x, dim, below, above, (place % (2 * factor)).to(x.dtype) / (2 * factor))
    return x


def interpolate_faces(vector: Tensor, factor: int, ndim: int) -> Tensor:
    """Upsample a periodic staggered vector: linear along a component's axis, constant across it.

    Every fine cell gets its coarse cell's divergence, and face averaging returns `vector`.
    """
    components = []
    for own, component in enumerate(precise(vector).split(1, -ndim - 1), -ndim):
        size = component.shape[own]
        place = torch.arange(1, size * factor + 1, device=vector.device)
        lower, share = place // factor - 1, (place % factor).to(component.dtype) / factor
        component = _blend(component, own, lower % size, (lower + 1) % size, share)
        for dim in set(range(-ndim, 0)) - {own}:
            component = component.repeat_interleave(factor, dim)
        components.append(component)
    return torch.cat(components, -ndim - 1)


def interpolate_fourier(x: Tensor, factor: int, dim: int, offset: float) -> Tensor:
    """Fourier interpolation along a periodic axis. The offset within a cell stays the same."""
    size, modes = x.shape[dim], torch.fft.rfft(precise(x).movedim(dim, -1), norm="forward")
    k = torch.arange(modes.shape[-1], device=x.device)
    # The Nyquist mode splits into a conjugate pair on the finer grid.
    share = torch.where(2 * k == size, 0.5, 1.0)
    turned = modes * share * torch.exp(2j * torch.pi * k * offset * (1 / factor - 1) / size)
    return torch.fft.irfft(turned, size * factor, norm="forward").movedim(-1, dim)


def _blend(x: Tensor, dim: int, lower: Tensor, upper: Tensor, share: Tensor) -> Tensor:
    share = share.view(-1, *[1] * (-dim - 1))
    return torch.lerp(x.index_select(dim, lower), x.index_select(dim, upper), share)
