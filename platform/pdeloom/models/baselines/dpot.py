"""DPOT, from "DPOT: Auto-Regressive Denoising Operator Transformer for Large-Scale PDE
Pre-Training": patches of each frame, summed over time, then mixed in Fourier space."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import gelu

from pdeloom.fields.description import Description
from pdeloom.models.backbones.model import Lift, ResidualSettings
from pdeloom.models.interface import Context, Model
from pdeloom.models.layers.convolution import Downsample, Upsample
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.mlp import FeedForward
from pdeloom.models.layers.norms import GroupNorm
from pdeloom.models.layers.transformer import check_heads
from pdeloom.models.step import AutoregressiveModel, Output, State


class DpotSettings(ResidualSettings):
    type: str = "dpot"
    """The model's name."""
    width: PositiveInt = 1024
    """The number of features of a patch."""
    depth: PositiveInt = 6
    """The number of blocks."""
    heads: PositiveInt = 8
    """The number of heads of the Fourier mixer, which must divide `width`."""
    mlp_ratio: PositiveFloat = 1
    """The hidden width of each block's MLP, relative to `width`."""
    patch: PositiveInt = 8
    """The side of a patch, in cells."""
    pointwise_width: PositiveInt = 32
    """The number of features of a grid point in the decoder."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_heads(self.heads, self.width)
        return self

    def build(self, sources: Sequence[Description], history: int) -> Model:
        return Dpot(self.resolved(sources), sources, history)


class Dpot(AutoregressiveModel):
    def __init__(self, s: DpotSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        self.settings, self.resolutions, self.predicts_change = s, s.resolutions, s.residual
        self.input = _Embedding(s, sources, history)
        self.network = nn.Sequential(*(_Block(s) for _ in range(s.depth)))
        self.decoder = _Decoder(s, sources[0].grid.ndim)
        self.output = s.output_table(sources, s.pointwise_width)

    def network_output(self, state: State) -> Output:
        frames, context = state.frames, state.context
        patches = self.network(self.input(self.settings.inputs(frames, context), context))
        output = self.output(self.decoder(patches, frames.shape[3:]), context.rows)
        return Output(output.movedim(-1, 1))


class _Embedding(nn.Module):
    def __init__(self, s: DpotSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        # The original pads every source to four fields, and adds x, y and t.
        ndim, channels, hidden = sources[0].grid.ndim, 7, 4 * s.patch + 3
        self.lift = Lift(sources, 1, channels, coordinates=True)
        self.patches = nn.Sequential(
            Downsample(ndim, channels, hidden, s.patch), nn.GELU(), Linear(hidden, s.width)
        )
        self.frequencies = nn.Parameter(torch.logspace(-10, 10, s.width, base=2))
        self.over_time = Linear(history * s.width, s.width, bias=False)

    def forward(self, window: Tensor, context: Context) -> Tensor:
        batch, history = window.shape[0], window.shape[-2]
        if context.inputs is not None:
            context = replace(context, inputs=context.inputs.repeat_interleave(history, 0))
        each = self.lift(window.movedim(-2, 1).flatten(0, 1).unsqueeze(-2), context)
        x = self.patches(each).unflatten(0, (batch, history)).movedim(1, -2)
        times = torch.arange(1, history + 1, device=x.device)[:, None] / history
        return self.over_time((x * (times * self.frequencies).cos()).flatten(-2))


class _Block(nn.Module):
    def __init__(self, s: DpotSettings) -> None:
        super().__init__()
        self.mixing_norm, self.mlp_norm = (GroupNorm(s.heads, s.width) for _ in range(2))
        self.first, self.second = (_ComplexLinear(s.heads, s.width // s.heads) for _ in range(2))
        self.mlp = FeedForward(s.width, round(s.mlp_ratio * s.width), gated=False)

    def forward(self, x: Tensor) -> Tensor:
        y, dims = self.mixing_norm(x), tuple(range(1, x.ndim - 1))
        with torch.autocast(x.device.type, enabled=False):
            y = y.to(torch.promote_types(y.dtype, torch.float32))
            modes = torch.view_as_real(torch.fft.rfftn(y, dim=dims, norm="ortho"))
            modes = torch.view_as_complex(self.second(gelu(self.first(modes))).contiguous())
            y = y + torch.fft.irfftn(modes, x.shape[1:-1], dims, norm="ortho")
        return x + self.mlp(self.mlp_norm(y))


class _ComplexLinear(nn.Module):
    """One complex matrix for each head, shared by all modes, on real pairs [..., width, 2]."""

    def __init__(self, heads: int, size: int) -> None:
        super().__init__()
        self.matrices = nn.Parameter(torch.randn(2, heads, size, size) * (4 * size) ** -0.5)
        self.bias = nn.Parameter(torch.zeros(heads, 1, 2 * size))

    def forward(self, modes: Tensor) -> Tensor:
        (real, imaginary), (heads, _, pairs) = self.matrices, self.bias.shape
        rows = [torch.stack([real, imaginary], -1), torch.stack([-imaginary, real], -1)]
        matrices = torch.stack(rows, 2).view(heads, pairs, pairs)
        by_head = modes.reshape(-1, heads, pairs).transpose(0, 1)
        return torch.baddbmm(self.bias, by_head, matrices).transpose(0, 1).reshape(modes.shape)


class _Decoder(nn.Module):
    def __init__(self, s: DpotSettings, ndim: int) -> None:
        super().__init__()
        self.points = Upsample(ndim, s.width, s.pointwise_width, s.patch)
        self.hidden = Linear(s.pointwise_width, s.pointwise_width)

    def forward(self, patches: Tensor, shape: Sequence[int]) -> Tensor:
        return gelu(self.hidden(gelu(self.points(patches, shape))))
