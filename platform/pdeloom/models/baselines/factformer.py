"""FactFormer, from "Scalable Transformer for PDE Surrogate Modeling": attention along each axis
in turn, and several steps in latent space for each pass through it."""

from collections.abc import Sequence
from typing import Annotated

import torch
from einops import rearrange
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from pdeloom.fields.description import Description, Grid
from pdeloom.models.backbones.model import Lift, ResidualSettings
from pdeloom.models.interface import Context, Model
from pdeloom.models.layers.coordinates import unit_axes, unit_coordinates
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.mlp import FeedForward
from pdeloom.models.layers.norms import GroupNorm
from pdeloom.models.step import AutoregressiveModel, Output, State


class FactformerSettings(ResidualSettings):
    type: str = "factformer"
    """The model's name."""
    width: PositiveInt = 128
    """The number of features."""
    depth: PositiveInt = 4
    """The number of blocks."""
    heads: PositiveInt = 8
    """The number of attention heads."""
    head_width: PositiveInt = 64
    """The width of each head's values."""
    kernel_width: Annotated[int, Field(gt=0, multiple_of=2)] = 128
    """The width of each head's queries and keys, which make an axis's kernel."""
    latent_steps: PositiveInt = 4
    """The steps taken in latent space for each pass through the encoder."""

    def build(self, sources: Sequence[Description], history: int) -> Model:
        return Factformer(self.resolved(sources), sources, history)


class Factformer(AutoregressiveModel):
    def __init__(self, s: FactformerSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        self.settings, self.resolutions, self.predicts_change = s, s.resolutions, s.residual
        self.input = Lift(sources, history, s.width, coordinates=False)
        self.encoder = _Encoder(s, sources[0].grid.ndim)
        self.propagator = _Propagator(s, sources)
        self.output = s.output_table(sources, s.width)

    def network_output(self, state: State) -> Output:
        # The steps since the frames were last encoded, and the features that they have led to.
        s, context, (age, latent) = self.settings, state.context, state.cache or (0, None)
        if age == 0:
            x = self.input(s.inputs(state.frames, context), context)
            latent = self.encoder(x, context.description.grid)
        latent, features = self.propagator(latent, context)
        values = self.output(features, context.rows).movedim(-1, 1)
        return Output(values, cache=((age + 1) % s.latent_steps, latent))


class _Encoder(nn.Module):
    def __init__(self, s: FactformerSettings, ndim: int) -> None:
        super().__init__()
        self.places = nn.ModuleList(nn.Linear(4 * ndim, s.width) for _ in range(s.depth))
        self.layers = nn.ModuleList(_FactorisedAttention(s, ndim) for _ in range(s.depth))

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        angle = 2 * torch.pi * unit_coordinates(grid, x)
        waves = torch.cat([wave(k * angle) for k in (1, 2) for wave in (torch.sin, torch.cos)], -1)
        axes = unit_axes(grid, x.shape[1:-1], x.device)
        for place, layer in zip(self.places, self.layers, strict=True):
            x = x + place(waves.to(x.dtype))
            x = x + layer(x, axes)
        return x


class _FactorisedAttention(nn.Module):
    def __init__(self, s: FactformerSettings, ndim: int) -> None:
        super().__init__()
        self.heads, inner = s.heads, s.heads * s.head_width
        self.norm = nn.LayerNorm(s.width)
        self.values = Linear(s.width, inner, bias=False)
        self.kernels = nn.ModuleList(_AxisKernel(s) for _ in range(ndim))
        self.out = nn.Sequential(
            GroupNorm(s.heads, inner), Linear(inner, s.width), nn.GELU(), Linear(s.width, s.width)
        )

    def forward(self, x: Tensor, axes: Sequence[Tensor]) -> Tensor:
        x = self.norm(x)
        values = self.values(x).unflatten(-1, (self.heads, -1)).movedim(-2, 1)
        for axis, (kernel, places) in enumerate(zip(self.kernels, axes, strict=True)):
            profile = x.mean(2 - axis) if len(axes) == 2 else x
            along = values.movedim(2 + axis, 2)
            mixed = kernel(profile, places) @ along.flatten(3)
            values = mixed.view(along.shape).movedim(2, 2 + axis)
        return self.out(values.movedim(1, -2).flatten(-2))


class _AxisKernel(nn.Module):
    """From the features' mean profile along an axis to a matrix [head, point, point]."""

    def __init__(self, s: FactformerSettings) -> None:
        super().__init__()
        self.heads = s.heads
        self.queries_and_keys = nn.Sequential(
            Linear(s.width, s.width, bias=False),
            nn.LayerNorm(s.width),
            FeedForward(s.width, 2 * s.width, gated=False),
            Linear(s.width, 2 * s.heads * s.kernel_width, bias=False),
        )
        self.frequencies: Tensor
        frequencies = 64 * torch.logspace(0, -4, s.kernel_width // 2)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, profile: Tensor, places: Tensor) -> Tensor:
        both = self.queries_and_keys(profile)
        real, imaginary = rearrange(
            both, "b n (p two h d) -> p two b h n d", p=2, two=2, h=self.heads
        )
        # Rotary encoding: the product of a query and a key then depends on their distance.
        angle = places[:, None] * self.frequencies
        cos, sin = angle.cos(), angle.sin()
        query, key = torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
        return query @ key.mT / len(places)


class _Propagator(nn.Module):
    def __init__(self, s: FactformerSettings, sources: Sequence[Description]) -> None:
        super().__init__()
        self.inputs = InputEmbedding(sources, s.width)
        self.change = nn.Sequential(
            nn.LayerNorm(s.width), FeedForward(s.width, 2 * s.width, gated=False)
        )
        self.decode = nn.Sequential(nn.LayerNorm(s.width), Linear(s.width, s.width), nn.GELU())

    def forward(self, latent: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """The next latent features, and those that its frame is read from."""
        latent = latent + self.change(self.inputs(latent, context))
        return latent, self.decode(latent)
