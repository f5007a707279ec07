"""A lattice that gives each point candidate terms for its change. Every field passes through it.

Each field of each sample is a stream.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import silu

from pdeloom.models.layers.convolution import Periodic, convolve
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.own import OwnLinear
from pdeloom.models.layers.slots import Weights, grouped, resampled, ungrouped

# Lines and planes each add a part of their own to the weights that join or split cells.
DIMENSIONS = 2
_SPACINGS = (1, 2, 1, 3)


class _Neighbours(nn.Module):
    """One weight holds a plane's 3 x 3 taps and a line's five."""

    def __init__(self, width: int) -> None:
        super().__init__()
        bound = (7 * width) ** -0.5
        self.weight = nn.Parameter(torch.empty(width, width, 14).uniform_(-bound, bound))

    def forward(self, x: Tensor, periodic: Periodic, spacing: int) -> Tensor:
        line, plane = self.weight.split([5, 9], -1)
        kernel = plane.unflatten(-1, (3, 3)) if len(periodic) == 2 else line[:, :, None]
        return convolve(x, kernel, None, periodic, spacing)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mixing_norm, self.mixing = nn.LayerNorm(width), _Neighbours(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up, self.down = Linear(width, 2 * width), Linear(width, width)

    def forward(self, x: Tensor, periodic: Periodic, spacing: int = 1) -> Tensor:
        x = x + self.mixing(self.mixing_norm(x), periodic, spacing)
        gate, value = self.up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(silu(gate) * value)


class Propagator(nn.Module):
    def __init__(self, fine: int, width: int, depth: int) -> None:
        super().__init__()
        self.before, self.merge = _Block(fine), Linear(4 * fine, width)
        self.blocks = nn.ModuleList(_Block(width) for _ in range(depth))
        self.split, self.after = Linear(width, 4 * fine), _Block(fine)

    def forward(self, fine: Float[Tensor, "stream *lattice width"], periodic: Periodic) -> Tensor:
        fine = self.before(fine, periodic)
        tokens = self.merge(grouped(fine)).to(fine.dtype)
        for number, block in enumerate(self.blocks):
            spacing = _SPACINGS[number % len(_SPACINGS)] if len(periodic) == 2 else 1
            tokens = block(tokens, periodic, spacing)
        return self.after(fine + ungrouped(self.split(tokens)), periodic)


class Terms(nn.Module):
    """The tokens say how much of each local term a point takes, as a velocity does of a slope."""

    def __init__(self, fine: int, local: int, thin: int) -> None:
        super().__init__()
        self.spread = OwnLinear(fine, 4 * thin, DIMENSIONS)
        self.local = OwnLinear(local, thin, DIMENSIONS)

    def forward(
        self, tokens: Tensor, local: Tensor, spread: Weights, own: Tensor | int
    ) -> Float[Tensor, "stream *grid thin"]:
        kind = len(spread) - 1
        shares = resampled(spread, ungrouped(self.spread(tokens, kind)))
        return shares * 4 * torch.tanh((self.local(local, kind) + own) / 4)
