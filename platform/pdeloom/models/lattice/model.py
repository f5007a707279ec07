"""Tokens on a lattice of patches, with convolutions among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from jaxtyping import Float
from pydantic import BeforeValidator, PositiveFloat, PositiveInt
from torch import Tensor, nn

from pdeloom.base.constants import constant
from pdeloom.fields.description import Description
from pdeloom.models.interface import Architecture, Context, Model, Window
from pdeloom.models.lattice.multiscale import MultiscalePropagator
from pdeloom.models.layers.derivatives import DERIVATIVES, derivatives
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.mlp import residual_mlp
from pdeloom.models.layers.own import OwnLinear
from pdeloom.models.layers.slots import (
    Weights,
    grouped,
    pool_and_spread,
    resampled,
    slot_shape,
    ungrouped,
)
from pdeloom.models.layers.tables import FieldInput, FieldOutput

_USUAL_TOKENS = 256


class LatticeSettings(Architecture):
    """docs/models.md explains each."""

    type: str = "lattice"
    frames: PositiveInt = 2
    # At most: a grid that cannot fill them takes fewer.
    tokens: Annotated[
        PositiveInt, BeforeValidator(lambda given: _USUAL_TOKENS if given == "auto" else given)
    ] = _USUAL_TOKENS
    width: PositiveInt = 128
    depth: PositiveInt = 4
    mlp_ratio: PositiveFloat = 2
    pointwise_width: PositiveInt | None = 32
    # A point's own terms level off at this size, so that its change cannot feed on itself.
    saturation: PositiveFloat | None = 4
    # In a mix, each source has its own way between its fields and the coarse tokens.
    own_ends: bool = True

    @property
    def frames_read(self) -> int:
        return self.frames

    def gains_from_bfloat16(self) -> bool:
        return self.width >= 128

    def build(self, sources: Sequence[Description], history: int) -> Model:
        return Lattice(self, sources, history)


@dataclass(frozen=True)
class State:
    window: Window
    # What depends on the grid alone is computed once for all samples and steps.
    pool: Weights
    spread: Weights
    place: Float[Tensor, "*lattice width"]


class Lattice(Model):
    any_resolution = corrects = has_own_ends = True

    def __init__(self, s: LatticeSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        self.token_count, self.frames = s.tokens, min(s.frames, history)
        self.trained = list(sources)
        thin, fine = s.pointwise_width or s.width, max(1, s.width // 2)
        ends = len(sources) if s.own_ends else 1
        self.trunk = residual_mlp(6, thin, fine, 0)
        # The weights with which a fine token pools its four slots, and spreads back to them.
        self.phca = nn.ModuleDict(
            {"pool": OwnLinear(4 * thin, fine, ends), "spread": OwnLinear(fine, 4 * thin, ends)}
        )
        self.branch = FieldInput(sources, self.frames, thin, bias=True)
        self.propagator = MultiscalePropagator(fine, s.width, s.depth, s.mlp_ratio, ends)
        self.output = _Output(sources, self.frames, thin, s.saturation)
        self.inputs = InputEmbedding(sources, fine, per_channel=4)

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> State:
        trained = self.trained[context.number]
        slots = slot_shape(trained, self.token_count)
        pool, spread = pool_and_spread(context.description, trained, slots, history.device)
        with torch.autocast(history.device.type, enabled=False):
            place = self.trunk(_coordinates(slots, history.device).to(history.dtype))
        return State(Window(history[:, -self.frames :], context), pool, spread, place)

    def step(self, state: State, context: Context | None = None) -> State:
        frames, context = state.window.frames, context or state.window.context
        grid, newest, source = context.description.grid, frames[:, -1], context.number
        change = context.change.view(-1, *[1] * grid.ndim)
        inputs = torch.cat([frames.diff(dim=1) / change, frames[:, -1:]], 1)
        slopes = derivatives(newest.flatten(2), grid, self.trained[source].grid.shape)
        local = torch.cat([inputs, slopes.unflatten(-1, grid.shape)], 1)

        slots = resampled(state.pool, inputs.flatten(1, 2).movedim(1, -1))
        slots = self.branch(slots.unflatten(-1, inputs.shape[1:3]), context.rows)
        tokens, given = self.phca["pool"](grouped(slots), source) + state.place, context.inputs
        if given is not None:
            given = grouped(resampled(state.pool, given)).unflatten(-1, (4, -1)).mT.flatten(-2)
        tokens = self.propagator(self.inputs(tokens, context, given), grid.periodic, source)
        shares = resampled(state.spread, ungrouped(self.phca["spread"](tokens, source)))
        output = self.output(shares, local.movedim((1, 2), (-2, -1)), context)
        window = state.window.followed_by(newest + output.movedim(-1, 1) * change)
        return State(window, state.pool, state.spread, state.place)

    def read(self, state: State) -> Float[Tensor, "batch field *grid"]:
        return state.window.frames[:, -1]


class _Output(nn.Module):
    """The tokens say how much of each local term a point takes, as a velocity does of a slope."""

    def __init__(
        self, sources: Sequence[Description], frames: int, thin: int, saturation: float | None
    ) -> None:
        super().__init__()
        self.saturation = saturation
        self.terms = FieldInput(sources, frames + DERIVATIVES, thin, bias=True)
        self.fields = FieldOutput(sources, thin, gain=0.1)
        self.inputs = InputEmbedding(sources, thin)

    def forward(
        self,
        shares: Float[Tensor, "batch *grid thin"],
        local: Float[Tensor, "batch *grid input field"],
        context: Context,
    ) -> Float[Tensor, "batch *grid field"]:
        terms = self.inputs(self.terms(local, context.rows), context)
        if self.saturation:
            terms = self.saturation * torch.tanh(terms / self.saturation)
        return self.fields(shares * terms, context.rows)


@constant
def _coordinates(slots: tuple[int, ...], device: torch.device) -> Float[Tensor, "*lattice 6"]:
    """Of the fine lattice in the unit square. A line lies along its middle."""
    axes = [(torch.arange(count) + 0.5) / count for count in slots]
    places = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
    places = grouped(places[None])[0].unflatten(-1, (4, -1)).mean(-2)
    places = nn.functional.pad(places, (0, 2 - len(slots)), value=0.5)
    angle = 2 * torch.pi * places
    return torch.cat([places, angle.sin(), angle.cos()], -1).to(device)
