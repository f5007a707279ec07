"""Whether a grid resolves a solution, judged by the tail of its spectrum."""

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.fields.description import Grid

# In cycles per cell: the top fifth of the modes that the 2/3 rule keeps, and all above them.
_TAIL_FROM = 0.8 / 3
# A floor on the variance, relative to the squared mean: a uniform state has only rounding noise.
_ROUNDING = 1e-8


def spectral_tail(u: Float[Tensor, "batch field *grid"], grid: Grid) -> Float[Tensor, " batch"]:
    """The share of the fields' variance that lies in waves under 3.75 cells long."""
    for dim, periodic in enumerate(grid.periodic, 2):
        # Mirroring avoids the spectral leakage from a jump at a non-periodic boundary.
        u = u if periodic else torch.cat([u, u.flip(dim)], dim)
    energy = torch.fft.fftn(u, dim=tuple(range(2, u.ndim)), norm="forward").abs().square().sum(1)
    short = [torch.fft.fftfreq(size, device=u.device).abs() > _TAIL_FROM for size in u.shape[2:]]
    tail = torch.stack(torch.meshgrid(*short, indexing="ij")).any(0).flatten()
    energy = energy.flatten(1)
    whole = energy[:, 1:].sum(1) + _ROUNDING * energy[:, 0]
    return (energy * tail).sum(1) / whole.clamp(min=torch.finfo(whole.dtype).tiny)
