"""SineNet, from "SineNet: Learning Temporal Dynamics in Time-Dependent Partial Differential
Equations": several U-Nets in a row, each of which advances the features a little."""

from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, gelu

from pdeloom.base.constants import constant
from pdeloom.fields.interpolation import interpolate_cells
from pdeloom.models.backbones.interface import Backbone
from pdeloom.models.backbones.model import BackboneModelSettings
from pdeloom.models.layers.convolution import Conv, Periodic
from pdeloom.models.layers.linear import Linear, matmul_along
from pdeloom.models.layers.norms import GroupNorm


class SinenetSettings(BackboneModelSettings):
    type: str = "sinenet"
    """The model's name."""
    width: PositiveInt = 64
    """The number of features."""
    waves: PositiveInt = 8
    """The number of U-Nets in a row."""
    levels: PositiveInt = 4
    """How often each U-Net halves the grid."""
    growth: Annotated[float, Field(ge=1)] = 1.425
    """The factor by which each halving widens the features."""

    def backbone(self, ndim: int) -> Backbone:
        return Sinenet(self, ndim)


class Sinenet(Backbone):
    def __init__(self, s: SinenetSettings, ndim: int) -> None:
        super().__init__()
        self.inputs = self.outputs = s.width
        widths = [int(s.width * s.growth**level) for level in range(s.levels + 1)]
        self.waves = nn.ModuleList(_Wave(widths, ndim) for _ in range(s.waves))

    def forward(self, x: Tensor, periodic: Periodic, weights: Tensor | None = None) -> Tensor:
        for wave in self.waves:
            x = x + wave(x, periodic)
        return x


class _Wave(nn.Module):
    def __init__(self, widths: list[int], ndim: int) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        # Below the first level, each also sees the wave's input, pooled but not yet processed.
        self.down = nn.ModuleList(
            _Block(ndim, fine, widths[0] if level else 0, coarse)
            for level, (fine, coarse) in enumerate(steps)
        )
        self.up = nn.ModuleList(_Block(ndim, coarse, fine, fine) for fine, coarse in steps[::-1])

    def forward(self, x: Tensor, periodic: Periodic) -> Tensor:
        skips, pooled = [], x
        for level, block in enumerate(self.down):
            skips.append(x)
            pooled = _halved(pooled)
            x = block(_halved(x), pooled, periodic) if level else block(pooled, None, periodic)
        for block in self.up:
            skip = skips.pop()
            x = block(_doubled(x, skip.shape[1:-1], periodic), skip, periodic)
        return x


class _Block(nn.Module):
    def __init__(self, ndim: int, inputs: int, beside: int, outputs: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(Conv(ndim, n, outputs, 3) for n in (inputs + beside, outputs))
        self.norms = nn.ModuleList(GroupNorm(1, outputs) for _ in self.convs)
        self.shortcut = Linear(inputs, outputs)

    def forward(self, x: Tensor, beside: Tensor | None, periodic: Periodic) -> Tensor:
        y = x if beside is None else torch.cat([x, beside], -1)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            y = gelu(norm(conv(y, periodic)))
        return y + self.shortcut(x)


def _halved(x: Tensor) -> Tensor:
    """An odd axis keeps its last cell as it is."""
    if x.ndim == 3:
        return avg_pool2d(x.mT[:, :, None], (1, 2), ceil_mode=True)[:, :, 0].mT
    return avg_pool2d(x.movedim(-1, 1), 2, ceil_mode=True).movedim(1, -1)


def _doubled(x: Tensor, shape: torch.Size, periodic: Periodic) -> Tensor:
    for dim, (size, wraps) in enumerate(zip(shape, periodic, strict=True), 1):
        x = matmul_along(_doubling(x.shape[dim], wraps, x.device)[:size].to(x.dtype), x, dim)
    return x


@constant
def _doubling(size: int, wraps: bool, device: torch.device) -> Tensor:
    """Linear interpolation as a matrix [fine, coarse], whose gradient is as cheap as itself."""
    return interpolate_cells(torch.eye(size), 2, [wraps]).T.contiguous().to(device)
