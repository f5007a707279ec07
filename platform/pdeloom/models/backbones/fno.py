"""FNO, from "Fourier Neural Operator for Parametric Partial Differential Equations"."""

from collections.abc import Sequence
from typing import Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import gelu

from pdeloom.fields.description import Description, Domain
from pdeloom.models.backbones.interface import Backbone
from pdeloom.models.backbones.model import BackboneModelSettings
from pdeloom.models.layers.convolution import Periodic
from pdeloom.models.layers.fourier import SpectralConv
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.mlp import FeedForward


class FnoSettings(BackboneModelSettings):
    type: str = "fno"
    """The model's name."""
    width: PositiveInt = 32
    """The number of features."""
    depth: PositiveInt = 4
    """The number of Fourier layers."""
    modes: tuple[NonNegativeInt, PositiveInt] = (8, 9)
    """(m, n) keeps the wavenumbers 0 ≤ k < n along the last axis, and -m ≤ k < m along others."""
    lifting_width: PositiveInt | None = 64
    """The hidden width of the MLP at the input. With null, that map is linear."""
    projection_width: PositiveInt = 64
    """The hidden width of the MLP at the output."""
    mlp_ratio: NonNegativeFloat = 0.5
    """The width of an MLP after each Fourier layer, relative to `width`. The original has 0."""
    padding: NonNegativeFloat = 0.125
    """The zeros added after each axis that is not periodic, as a share of its length."""

    @property
    def domains(self) -> tuple[Domain, ...]:
        return ("1D", "2D", "3D")

    def resolved(self, sources: Sequence[Description]) -> Self:
        """Without the modes that no source's grid has."""
        settings = super().resolved(sources)
        shapes = [(max(shape[:-1], default=1), shape[-1]) for shape in settings.shapes(sources)]
        width, height = map(max, zip(*shapes, strict=True))
        modes = min(self.modes[0], width // 2), min(self.modes[1], height // 2 + 1)
        return settings.replace(modes=modes)

    def backbone(self, ndim: int) -> Backbone:
        return Fno(self, ndim)


class Fno(Backbone):
    coordinates = any_resolution = True

    def __init__(self, s: FnoSettings, ndim: int) -> None:
        super().__init__()
        self.padding = s.padding
        self.inputs, self.outputs = s.lifting_width or s.width, s.projection_width
        self.lift = Linear(s.lifting_width, s.width) if s.lifting_width else None
        self.layers = nn.ModuleList(_Layer(s, ndim, last=n == s.depth - 1) for n in range(s.depth))
        self.project = Linear(s.width, s.projection_width)

    def forward(self, x: Tensor, periodic: Periodic, weights: Tensor | None = None) -> Tensor:
        x = x if self.lift is None else self.lift(gelu(x))
        shape = x.shape[1:-1]
        added = [
            0 if wraps else round(self.padding * n)
            for n, wraps in zip(shape, periodic, strict=True)
        ]
        if any(added):
            x = nn.functional.pad(x, [0, 0, *(n for count in reversed(added) for n in (0, count))])
        for layer in self.layers:
            x = layer(x)
        if any(added):
            x = x[(slice(None), *map(slice, shape))]
        return gelu(self.project(x))


class _Layer(nn.Module):
    def __init__(self, s: FnoSettings, ndim: int, last: bool) -> None:
        super().__init__()
        self.activation = nn.Identity() if last else nn.GELU()
        self.spectral = SpectralConv(s.width, s.modes, ndim)
        self.pointwise = Linear(s.width, s.width)
        hidden = round(s.mlp_ratio * s.width)
        self.mlp = FeedForward(s.width, hidden, gated=False) if hidden else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.spectral(x) + self.pointwise(x))
        return y if self.mlp is None else self.activation(x + self.mlp(y))
