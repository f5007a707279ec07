"""Physics-Cross-Attention: the weights that pool grid points into tokens and spread them back."""

import math

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.models.layers.coordinates import cell_centres
from pdeloom.models.layers.mlp import residual_mlp
from pdeloom.models.lno.geometry import Geometry

# Far points keep a weight of e^-30. Smaller ones would be denormal, which CPUs multiply slowly.
_FLOOR_PER_AXIS = -15.0


class PhCA(nn.Module):
    """Each token has `heads` slots. A slot's score for a point depends on coordinates alone."""

    def __init__(self, width: int, layers: int, tokens: int, heads: int, local: bool) -> None:
        super().__init__()
        self.local = local
        self.scores = residual_mlp(width, width, tokens * heads, layers)
        if local:
            # Indexed [grid dimensions - 1, axis, head]: the heads tile a token's patch.
            line, plane = _tiling((heads, 1)), _tiling(_near_square(heads))
            self.centres = nn.Parameter(torch.stack([line[0], plane[0]]))
            self.log_widths = nn.Parameter(torch.stack([line[1], plane[1]]).log())

    def forward(
        self, trunk: Float[Tensor, "point width"], where: Geometry
    ) -> tuple[Float[Tensor, "slot point"], Float[Tensor, "point slot"]]:
        """Pooling weights, which sum to 1 over points, and spreading weights, over slots."""
        scores = self.scores(trunk)
        if self.local:
            scores = scores + self._gaussians(where)
        return scores.T.softmax(-1), scores.softmax(-1)

    def _gaussians(self, where: Geometry) -> Float[Tensor, "point slot"]:
        centres, widths = self.centres[where.ndim - 1], self.log_widths[where.ndim - 1].exp()
        x, y = (
            (-0.5 * ((distance.T[..., None] - centre) / width) ** 2).clamp(min=_FLOOR_PER_AXIS)
            for distance, centre, width in zip(where.to_points, centres, widths, strict=True)
        )
        both = x[:, None, :, None] + y[None, :, None, :]
        return rearrange(both, "x y i j head -> (x y) (i j head)")


def _near_square(count: int) -> tuple[int, int]:
    short = max(side for side in range(1, math.isqrt(count) + 1) if count % side == 0)
    return count // short, short


def _tiling(sides: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Centres and widths, [axis, head], of Gaussians that cover a unit patch."""
    centres = (cell_centres(sides) - 0.5).flatten(0, 1).T
    return centres, (0.5 / torch.tensor(sides))[:, None].expand_as(centres)
