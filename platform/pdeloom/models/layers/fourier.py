"""Convolution as a product of low Fourier modes, for features [batch, x(, y), channel].

Few modes are kept, so the transforms are small real matrices. These beat an FFT, need no
transposition, and keep every parameter real, as DeepSpeed requires.
"""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from pdeloom.base.constants import constant
from pdeloom.models.layers.linear import matmul_along


@constant
def _transforms(
    shape: tuple[int, int], modes: tuple[int, int], device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, ...]:
    """Along y, along x, and back along x and y. Each complex number is two rows or columns."""
    (width, height), (across, up) = shape, modes
    kx = torch.arange(-across, across, dtype=torch.float64) if across else torch.zeros(1).double()
    ky = torch.arange(up, dtype=torch.float64)
    # A grid coarser than the one that the modes were chosen for lacks some of them.
    has_x, has_y = (-width <= 2 * kx) & (2 * kx < width), 2 * ky <= height
    x = 2 * torch.pi * kx[:, None] * torch.arange(width) / width
    y = 2 * torch.pi * ky[:, None] * torch.arange(height) / height
    along_y = torch.cat([y.cos(), -y.sin()])
    parts = torch.stack([torch.stack([x.cos(), x.sin()]), torch.stack([-x.sin(), x.cos()])])
    along_x = rearrange(parts * has_x[:, None], "new old k x -> (new k) (x old)")
    # A mode stands for its conjugate too, unless it is its own.
    count = has_y * torch.where((ky == 0) | (2 * ky == height), 1, 2)
    matrices = (along_y / height, along_x / width, along_x.T, along_y.T * count.repeat(2))
    return tuple(matrix.to(device, dtype).contiguous() for matrix in matrices)


class SpectralConv(nn.Module):
    """Keeps the wavenumbers -m ≤ k < m along x and 0 ≤ k < n along y, for `modes` (m, n).

    A line is a plane one point wide, with m = 0. In 3D, x and y take m, and z takes n.
    """

    def __init__(self, width: int, modes: tuple[int, int], ndim: int = 2) -> None:
        super().__init__()
        self.modes = modes
        count = max(1, 2 * modes[0]) ** max(1, ndim - 1) * modes[1]
        # For each mode, the real and the imaginary matrix side by side.
        self.spectrum = nn.Parameter(torch.randn(count, width, 2 * width) * (2 * width) ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        batch, *grid, width = x.shape
        (*outer, last), weights = grid if len(grid) > 1 else (1, *grid), self.spectrum
        with torch.autocast(x.device.type, enabled=False):
            matrices = [_transforms((n, last), self.modes, x.device, weights.dtype) for n in outer]
            # How many lines or planes each outer axis has to itself.
            counts = [batch * math.prod(outer[:axis]) for axis in range(len(outer))]
            along_last, *_, back_last = matrices[0]
            z = matmul_along(along_last, x.to(weights.dtype).reshape(-1, last, width), 1)
            for (_, along, *_), count in zip(matrices[::-1], counts[::-1], strict=True):
                z = matmul_along(along, z.reshape(count, along.shape[1], -1), 1)
            z = torch.bmm(z.reshape(2 * batch, -1, width).transpose(0, 1), weights)
            # (a + ib)(c + id), with a and b on alternate rows and c and d in halves of each.
            (ac, ad), (bc, bd) = (row.chunk(2, -1) for row in z.unflatten(1, (-1, 2)).unbind(2))
            z = torch.stack([(ac - bd).transpose(0, 1), (ad + bc).transpose(0, 1)], 1)
            for (*_, back, _), count in zip(matrices, counts, strict=True):
                z = matmul_along(back, z.reshape(count, back.shape[1], -1), 1)
            z = z.reshape(-1, back_last.shape[1], width)
            return matmul_along(back_last, z, 1).reshape(x.shape)
