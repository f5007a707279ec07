"""Between a fine grid and the rollout grid: U-Net levels without their skip connections."""

from collections.abc import Sequence
from typing import Any

from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor, nn

from pdeloom.fields.description import Description
from pdeloom.models.factors import strides
from pdeloom.models.interface import Context
from pdeloom.models.layers.convnext import BlockSettings, Level
from pdeloom.models.layers.convolution import Downsample, Periodic, Upsample
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.tables import FieldInput, FieldOutput


class CoderSettings(BlockSettings):
    width: PositiveInt = 8
    """The number of features on the fine grid. Each coarser level has twice as many."""
    max_width: PositiveInt = 256
    """The most features that a level has."""

    def levels(self, ratio: int) -> list[tuple[int, int, int]]:
        """(fine width, coarse width, stride) of each change of resolution, finest first."""
        return [
            (min(self.width << n, self.max_width), min(self.width << n + 1, self.max_width), stride)
            for n, stride in enumerate(strides(ratio))
        ]


class Encoder(nn.Module):
    def __init__(
        self,
        settings: CoderSettings,
        sources: Sequence[Description],
        history: int,
        ratio: int,
        latents: int,
    ) -> None:
        super().__init__()
        ndim, levels = sources[0].grid.ndim, settings.levels(ratio)
        self.fields_in = FieldInput(sources, history, levels[0][0], bias=True)
        self.downs = nn.ModuleList(Downsample(ndim, *level) for level in levels)
        self.levels = nn.ModuleList(Level(settings, ndim, width) for _, width, _ in levels)
        self.norm = nn.LayerNorm(levels[-1][1])
        self.latents_out = Linear(levels[-1][1], latents)
        self.inputs = InputEmbedding(sources, levels[0][0])

    def forward(
        self, history: Float[Tensor, "batch time field *fine"], context: Context, periodic: Periodic
    ) -> Float[Tensor, "batch *grid latent"]:
        x = self.inputs(self.fields_in(history.movedim((1, 2), (-2, -1)), context.rows), context)
        for down, level in zip(self.downs, self.levels, strict=True):
            x = level(down(x), periodic)
        # Latents add up small changes over a rollout, which bfloat16 would round away.
        return self.latents_out(self.norm(x)).to(history.dtype)


class Decoder(nn.Module):
    def __init__(
        self,
        settings: CoderSettings,
        sources: Sequence[Description],
        ratio: int,
        latents: int,
        reads_fields: bool = True,
    ) -> None:
        super().__init__()
        ndim, levels = sources[0].grid.ndim, settings.levels(ratio)[::-1]
        self.fields_in = FieldInput(sources, 1, levels[0][1], bias=True) if reads_fields else None
        self.latents_in = Linear(latents, levels[0][1], bias=False) if latents else None
        self.levels = nn.ModuleList(Level(settings, ndim, width) for _, width, _ in levels)
        self.ups = nn.ModuleList(
            Upsample(ndim, coarse, fine, stride) for fine, coarse, stride in levels
        )
        self.fields_out = FieldOutput(sources, levels[-1][0], gain=0.1)

    def forward(
        self,
        fields: Float[Tensor, "batch field *grid"] | None,
        latents: Float[Tensor, "batch *grid latent"] | None,
        rows: slice,
        periodic: Periodic,
    ) -> Float[Tensor, "batch field *fine"]:
        """What interpolation misses: one value per field, for a constraint to make use of."""
        x: Any = 0 if self.latents_in is None else self.latents_in(latents)
        if self.fields_in is not None and fields is not None:
            x = x + self.fields_in(fields.movedim(1, -1).unsqueeze(-2), rows)
        for level, up in zip(self.levels, self.ups, strict=True):
            x = up(level(x, periodic))
        return self.fields_out(x, rows).movedim(-1, 1)
