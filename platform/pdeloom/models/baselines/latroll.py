"""LatRoll, from "Hybrid Latent Representations for PDE Emulation": HRE without the coarse fields,
so that a rollout happens in latent space alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor, nn

from pdeloom.base.errors import UsageError
from pdeloom.fields.constraints import supported_constraint
from pdeloom.fields.description import Description
from pdeloom.fields.operators import curl
from pdeloom.models.backbones.registry import AnyProcessor
from pdeloom.models.backbones.unet import UnetSettings
from pdeloom.models.factors import resolved_factor
from pdeloom.models.interface import Architecture, Context, Model
from pdeloom.models.layers.autoencoder import CoderSettings, Decoder, Encoder
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.linear import Linear
from pdeloom.models.noise import Noise, noisy_latents


class LatrollSettings(Architecture):
    type: str = "latroll"
    """The model's name."""
    factor: PositiveInt | Literal["auto"] = "auto"
    """The latent grid is the stored one coarsened by this."""
    latents: PositiveInt = 16
    """The number of latent fields."""
    processor: AnyProcessor = UnetSettings()
    """The backbone that steps the latents."""
    coder: CoderSettings = CoderSettings()
    """The encoder's layers, which the decoder mirrors."""

    def resolved(self, sources: Sequence[Description]) -> Self:
        factor = resolved_factor(sources, self.factor)
        if factor == 1:
            grids = ", ".join(f"'{source.name}' on {list(source.grid.shape)}" for source in sources)
            raise UsageError(
                f"LatRoll steps a coarser grid than it reads, but the factor for {grids} is 1. "
                "Set model.factor to a divisor of the grid, or resample the data to an even size."
            )
        return self.replace(factor=factor)

    def gains_from_bfloat16(self) -> bool:
        return self.processor.channels >= 64

    def build(self, sources: Sequence[Description], history: int) -> Model:
        return Latroll(self.resolved(sources), sources, history)


@dataclass(frozen=True)
class State:
    context: Context
    latents: Float[Tensor, "batch *grid latent"]
    # Each field's mean at the start, which a curl cannot supply.
    means: Float[Tensor, "batch field *ones"]


class Latroll(Model):
    def __init__(self, s: LatrollSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        self.encoder = Encoder(s.coder, sources, history, int(s.factor), s.latents)
        self.processor = _Processor(s, sources)
        self.decoder = Decoder(s.coder, sources, int(s.factor), s.latents, reads_fields=False)
        self._as_curl = [supported_constraint(s) == "curl" for s in sources]

    def encode(self, history: Tensor, context: Context) -> State:
        latents = self.encoder(history, context, context.description.grid.periodic)
        means = history[:, -1].mean(tuple(range(2, history.ndim - 1)), keepdim=True)
        return State(context, latents, means)

    def encode_with_noise(self, history: Tensor, context: Context, noise: Noise) -> State:
        state = self.encode(history, context)
        return replace(state, latents=noisy_latents(state.latents, context.change, noise))

    def latents(self, state: State) -> Tensor:
        return state.latents

    def step(self, state: State, context: Context | None = None) -> State:
        change = self.processor(state.latents, context or state.context)
        return replace(state, latents=state.latents + change * state.context.change.mean())

    def read(self, state: State) -> Tensor:
        rows, grid = state.context.rows, state.context.description.grid
        output = self.decoder(None, state.latents, rows, grid.periodic)
        if not self._as_curl[state.context.number]:
            return output
        # In these units a potential of 1 is a speed of 1 across a latent cell.
        cell = min(grid.spacing) * output.shape[-1] / state.latents.shape[-2]
        return state.means + curl(output[:, :1], [h / cell for h in grid.spacing])


class _Processor(nn.Module):
    def __init__(self, s: LatrollSettings, sources: Sequence[Description]) -> None:
        super().__init__()
        width, ndim = s.processor.channels, sources[0].grid.ndim
        self.lift, self.network = Linear(s.latents, width), s.processor.backbone(ndim)
        self.lower = nn.Sequential(nn.LayerNorm(width), Linear(width, s.latents))
        self.inputs = InputEmbedding(sources, width)

    def forward(self, latents: Tensor, context: Context) -> Tensor:
        x = self.inputs(self.lift(latents), context)
        return self.lower(self.network(x, context.description.grid.periodic)).to(latents.dtype)
