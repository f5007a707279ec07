"""Tokens on a lattice of patches, with convolutions among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import torch
from jaxtyping import Float
from pydantic import BeforeValidator, PositiveFloat, PositiveInt
from torch import Tensor, nn

from pdeloom.base.constants import constant
from pdeloom.fields.description import Description, Domain
from pdeloom.models.interface import Architecture, Context, Model, Window
from pdeloom.models.lattice.multiscale import MultiscalePropagator
from pdeloom.models.lattice.sampling import OnGrid, OnMesh
from pdeloom.models.layers.coordinates import cell_centres
from pdeloom.models.layers.derivatives import changes_and_newest, derivative_count
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.mlp import residual_mlp
from pdeloom.models.layers.own import OwnLinear
from pdeloom.models.layers.slots import (
    covering_slots,
    group_size,
    grouped,
    pool_and_spread,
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
    # A slot for every point, whatever `tokens` says, and a reach that does not grow with the grid.
    local: bool = False

    @property
    def domains(self) -> tuple[Domain, ...]:
        return ("1D", "2D", "3D", "mesh")

    def made_local(self) -> Self:
        return self.replace(local=True)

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
    slots: OnGrid | OnMesh
    place: Float[Tensor, "#batch *lattice width"]


class Lattice(Model):
    any_resolution = corrects = has_own_ends = True

    def __init__(self, s: LatticeSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        self.token_count, self.frames, self.local = s.tokens, min(s.frames, history), s.local
        self.trained, dimensions = list(sources), max(2, sources[0].grid.dimensions)
        thin, fine = s.pointwise_width or s.width, max(1, s.width // 2)
        ends, group = len(sources) if s.own_ends else 1, group_size(dimensions)
        self.trunk = residual_mlp(3 * dimensions, thin, fine, 0)
        # The weights with which a fine token pools its slots, and spreads back to them.
        self.phca = nn.ModuleDict(
            {
                "pool": OwnLinear(group * thin, fine, ends),
                "spread": OwnLinear(fine, group * thin, ends),
            }
        )
        self.branch = FieldInput(sources, self.frames, thin, bias=True)
        self.propagator = MultiscalePropagator(
            s.width, s.depth, s.mlp_ratio, ends, dimensions, s.local
        )
        self.output = _Output(
            sources, self.frames + derivative_count(dimensions), thin, s.saturation
        )
        self.inputs = InputEmbedding(sources, fine, per_channel=group)
        on_mesh = any(source.grid.mesh for source in sources)
        self.cover = Linear(group, fine, bias=False) if on_mesh else None

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> State:
        trained, given, device = self.trained[context.number], context.description, history.device
        local = self.local and not trained.grid.mesh
        shape = (
            covering_slots(trained.grid.shape) if local else slot_shape(trained, self.token_count)
        )
        slots: OnGrid | OnMesh
        with torch.autocast(device.type, enabled=False):
            if context.points is not None:
                slots = OnMesh.of(context.points, shape)
                cover = grouped(slots.cover.clamp(max=4) - 1)
            else:
                weights = pool_and_spread(given, trained, shape, device)
                slots = OnGrid(given.grid, trained.grid.shape, *weights)
                cover = history.new_zeros(group_size(given.grid.ndim))
            places = _places(shape, device)
            if context.origins is not None:
                places = _of_crops(places, context.origins, history.shape[3:], given.grid.shape)
            angle = 2 * torch.pi * places
            place = self.trunk(torch.cat([places, angle.sin(), angle.cos()], -1).to(history.dtype))
            place = place if self.cover is None else place + self.cover(cover.to(history.dtype))
        return State(Window(history[:, -self.frames :], context), slots, place)

    def step(self, state: State, context: Context | None = None) -> State:
        frames, context, slots = state.window.frames, context or state.window.context, state.slots
        newest, source = frames[:, -1], context.number
        change = context.change.view(-1, *[1] * (frames.ndim - 3))
        inputs = changes_and_newest(frames, change)
        local = torch.cat([inputs, slots.derivatives(newest)], 1)

        pooled = slots.pooled(inputs.flatten(1, 2).movedim(1, -1))
        pooled = self.branch(pooled.unflatten(-1, inputs.shape[1:3]), context.rows)
        tokens, given = self.phca["pool"](grouped(pooled), source) + state.place, context.inputs
        if given is not None:
            given = grouped(slots.pooled(given)).unflatten(-1, (-1, given.shape[-1])).mT.flatten(-2)
        tokens = self.propagator(self.inputs(tokens, context, given), slots.periodic, source)
        shares = slots.spread(ungrouped(self.phca["spread"](tokens, source)))
        output = self.output(shares, local.movedim((1, 2), (-2, -1)), context)
        window = state.window.followed_by(newest + output.movedim(-1, 1) * change)
        return State(window, slots, state.place)

    def read(self, state: State) -> Float[Tensor, "batch field *grid"]:
        return state.window.frames[:, -1]


class _Output(nn.Module):
    """The tokens say how much of each local term a point takes, as a velocity does of a slope."""

    def __init__(
        self, sources: Sequence[Description], terms: int, thin: int, saturation: float | None
    ) -> None:
        super().__init__()
        self.saturation = saturation
        self.terms = FieldInput(sources, terms, thin, bias=True)
        self.fields = FieldOutput(sources, thin, gain=0.1)
        self.inputs = InputEmbedding(sources, thin)

    def forward(
        self,
        shares: Float[Tensor, "batch *grid thin"],
        local: Float[Tensor, "batch *grid input field"],
        context: Context,
    ) -> Float[Tensor, "batch *grid field"]:
        terms = self.inputs(self.terms(local, context.rows), context)
        if not self.saturation:
            return self.fields(shares * terms, context.rows)
        # These are a step's largest tensors, so two of the four results reuse their memory.
        levelled = (terms / self.saturation).tanh_()
        return self.fields((shares * levelled).mul_(self.saturation), context.rows)


@constant
def _places(slots: tuple[int, ...], device: torch.device) -> Float[Tensor, "1 *lattice axis"]:
    """Of the fine lattice, from 0 to 1. A line lies along the middle of a square."""
    places = grouped(cell_centres(slots)[None]).unflatten(-1, (-1, len(slots))).mean(-2)
    return nn.functional.pad(places, (0, int(len(slots) == 1)), value=0.5).to(device)


def _of_crops(places: Tensor, origins: Tensor, size: Sequence[int], whole: Sequence[int]) -> Tensor:
    """The same for the part of the lattice that each crop covers."""
    sides = zip(places.shape[1:-1], size, whole, strict=True)
    corner = places[
        (slice(None), *(slice(count * part // length) for count, part, length in sides))
    ]
    moves = nn.functional.pad(origins / origins.new_tensor(whole), (0, int(len(whole) == 1)))
    return (corner + moves.view(len(moves), *[1] * len(whole), -1)) % 1
