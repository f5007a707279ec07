"""The layers that give each point candidate terms for its change. Every field passes through them.

Each field of each sample is a stream.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.models.geometry.pooling import Pooling
from pdeloom.models.geometry.slots import ungrouped
from pdeloom.models.layers.adapters import AdaptedLinear
from pdeloom.models.layers.convolution import Periodic, convolve

# Lines and planes each have an adapter on the weights that join or split cells.
DIMENSIONS = 2


class LineOrPlaneConvolution(nn.Module):
    """One weight holds a plane's 3 x 3 taps and a line's five."""

    def __init__(self, width: int, sources: int) -> None:
        super().__init__()
        bound = (7 * width) ** -0.5
        self.weight = nn.Parameter(torch.empty(width, width, 14).uniform_(-bound, bound))

    def forward(self, x: Tensor, periodic: Periodic, source: int, dilation: int) -> Tensor:
        line, plane = self.weight.split([5, 9], -1)
        kernel = plane.unflatten(-1, (3, 3)) if len(periodic) == 2 else line[:, :, None]
        return convolve(x, kernel, None, periodic, dilation)


class Terms(nn.Module):
    """The tokens say how much of each local term a point takes, as a velocity does of a slope."""

    def __init__(self, fine: int, local: int, thin: int) -> None:
        super().__init__()
        self.spread = AdaptedLinear(fine, 4 * thin, DIMENSIONS)
        self.local = AdaptedLinear(local, thin, DIMENSIONS)

    def forward(
        self, tokens: Tensor, local: Tensor, slots: Pooling, adapter: Tensor | int
    ) -> Float[Tensor, "stream *grid thin"]:
        kind = len(slots.periodic) - 1
        shares = slots.unpool(ungrouped(self.spread(tokens, kind)))
        return shares * 4 * torch.tanh((self.local(local, kind) + adapter) / 4)
