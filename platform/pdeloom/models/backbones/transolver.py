"""Transolver, from "Transolver: A Fast Transformer Solver for PDEs on General Geometries"."""

from collections.abc import Sequence
from typing import Self

import torch
from einops import rearrange
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

from pdeloom.fields.description import Description, Domain
from pdeloom.models.backbones.interface import Backbone
from pdeloom.models.backbones.model import BackboneModelSettings
from pdeloom.models.layers.convnext import Kernel
from pdeloom.models.layers.convolution import Periodic, dense_conv
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.mlp import FeedForward
from pdeloom.models.layers.transformer import check_heads

# A mesh weighs as much as a grid of this many points, beside the guard against an empty slice.
_POINTS = 1024


class TransolverSettings(BackboneModelSettings):
    type: str = "transolver"
    """The model's name."""
    width: PositiveInt = 128
    """The number of features."""
    depth: PositiveInt = 4
    """The number of blocks."""
    heads: PositiveInt = 8
    """The number of attention heads, which must divide `width`."""
    slices: PositiveInt = 32
    """The number of slices among which the points are shared."""
    mlp_ratio: PositiveFloat = 2
    """The hidden width of each block's MLP, relative to `width`."""
    kernel: Kernel = 3
    """The kernel of the projections into slices: 3 in the form for grids, and 1 on meshes."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_heads(self.heads, self.width)
        return self

    @property
    def domains(self) -> tuple[Domain, ...]:
        return ("1D", "2D", "mesh")

    def resolved(self, sources: Sequence[Description]) -> Self:
        settings = super().resolved(sources)
        return settings.replace(kernel=1) if sources[0].grid.mesh else settings

    def backbone(self, ndim: int) -> Backbone:
        return Transolver(self, ndim)


class Transolver(Backbone):
    coordinates = True

    def __init__(self, s: TransolverSettings, ndim: int) -> None:
        super().__init__()
        self.inputs, self.outputs = 2 * s.width, s.width
        self.lift = Linear(2 * s.width, s.width)
        self.blocks = nn.ModuleList(_Block(s, ndim) for _ in range(s.depth))
        self.norm = nn.LayerNorm(s.width)

    def forward(self, x: Tensor, periodic: Periodic, weights: Tensor | None = None) -> Tensor:
        x = self.lift(gelu(x))
        for block in self.blocks:
            x = block(x, periodic, weights)
        return self.norm(x)


class _Block(nn.Module):
    """Each point is shared among slices by its features. The slices attend, and are spread back."""

    def __init__(self, s: TransolverSettings, ndim: int) -> None:
        super().__init__()
        self.heads, head = s.heads, s.width // s.heads
        self.attention_norm = nn.LayerNorm(s.width)
        self.project = dense_conv(ndim, s.width, 2 * s.width, s.kernel)
        self.to_slices = nn.Linear(head, s.slices)
        nn.init.orthogonal_(self.to_slices.weight)
        self.temperature = nn.Parameter(torch.full((s.heads, 1, 1), 0.5))
        self.qkv = nn.Linear(head, 3 * head, bias=False)
        self.merge = Linear(s.width, s.width)
        self.mlp_norm = nn.LayerNorm(s.width)
        self.mlp = FeedForward(s.width, round(s.mlp_ratio * s.width), gated=False)

    def forward(self, x: Tensor, periodic: Periodic, weights: Tensor | None) -> Tensor:
        both = self.project(self.attention_norm(x), periodic).flatten(1, -2)
        keys, values = rearrange(both, "b n (two h d) -> two b h n d", two=2, h=self.heads)
        shares = (self.to_slices(keys) / self.temperature.clamp(0.1, 5)).softmax(-1)
        # A slice's mean is over space, however many points a region has.
        counted = (
            shares if weights is None else shares * (_POINTS * weights[:, None, :, None]).to(shares)
        )
        slices = counted.mT @ values / (counted.sum(2)[..., None] + 1e-5)
        mixed = shares @ scaled_dot_product_attention(*self.qkv(slices).chunk(3, -1))
        x = x + self.merge(rearrange(mixed, "b h n d -> b n (h d)")).view_as(x)
        return x + self.mlp(self.mlp_norm(x))
