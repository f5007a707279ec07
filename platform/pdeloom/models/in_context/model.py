"""Every field passes through the same weights, told of the others and of the domain as a whole."""

from collections.abc import Sequence
from typing import Self

import torch
from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import silu

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Description
from pdeloom.models.in_context.reading import FRAMES, LOCAL, POOLED, SIZES, read
from pdeloom.models.interface import Architecture, Context, Model, WindowModel
from pdeloom.models.layers.convolution import Periodic, convolve
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.own import OwnLinear
from pdeloom.models.layers.slots import (
    Weights,
    covering_slots,
    grouped,
    pool_and_spread,
    resampled,
    ungrouped,
)
from pdeloom.models.layers.tables import FieldTable
from pdeloom.models.noise import Noise

MAX_FIELDS = 8
# Lines and planes each add a part of their own to the weights that join or split cells.
_DIMENSIONS = 2
_SPACINGS = (1, 2, 1, 3)
_PLACES = 6


class InContextSettings(Architecture):
    """docs/models.md explains each."""

    type: str = "in_context"
    width: PositiveInt = 80
    depth: PositiveInt = 4
    pointwise_width: PositiveInt = 24
    # Off, it has no weights of any source's own, reads no inputs, and takes any data as they come.
    source_weights: bool = True

    @property
    def frames_read(self) -> int:
        return FRAMES

    @property
    def takes_any_source(self) -> bool:
        return not self.source_weights

    def for_fine_tuning(self) -> Self:
        return self.replace(source_weights=True)

    def fitted(self, sources: Sequence[Description]) -> Self:
        for source in sources:
            if len(source.fields) > MAX_FIELDS:
                raise UsageError(
                    f"'{source.name}' has {len(source.fields)} fields, and this model takes at "
                    f"most {MAX_FIELDS}. Import fewer, or train a lattice from scratch."
                )
            if source.inputs and not self.source_weights:
                raise UsageError(
                    f"'{source.name}' has inputs, and reading them takes weights of its own. Set "
                    "model.source_weights=true, or `hidden: true` in its recipe."
                )
        return self

    def gains_from_bfloat16(self) -> bool:
        return self.width >= 128

    def build(self, sources: Sequence[Description], history: int) -> Model:
        if history < 2:
            raise UsageError("One frame shows no dynamics. Set history to 2 or more; 4 is best.")
        return InContext(self, sources)


class InContext(WindowModel):
    reads_inputs = True

    def __init__(self, s: InContextSettings, sources: Sequence[Description]) -> None:
        super().__init__()
        self.any_resolution = not s.source_weights
        thin, fine = s.pointwise_width, max(1, s.width // 2)
        self.branch = _Branch(fine)
        self.propagator = _Propagator(fine, s.width, s.depth)
        self.output = _Output(fine, thin)
        self.own = _Own(sources, fine, thin) if s.source_weights else None

    def astray(self, history: Tensor, context: Context, noise: Noise) -> object:
        """In units of each sample's own change. Half stay clean, since high orders need that."""
        change = history[:, -2:].diff(dim=1)
        usual = change.square().flatten(3).mean(3).sqrt()[(..., *[None] * (history.ndim - 3))]
        chosen = noise.usual([1] * (history.ndim - 1)) > 0
        moved = history + chosen * noise.rare(history.shape[1:]) * (usual + 2 * change.abs())
        return self.encode(torch.stack([*map(context.corrected, moved.unbind(1))], 1), context)

    def predict(self, frames: Float[Tensor, "batch time field *grid"], context: Context) -> Tensor:
        source, (batch, _, fields) = context.description, frames.shape[:3]
        kind, frames = source.grid.ndim - 1, frames[:, -FRAMES:]
        with torch.autocast(frames.device.type, enabled=False):
            seen = read(frames, source.grid, context.valid, self.training)
        local = seen.local.movedim(1, -1)
        slots = covering_slots(source.grid.shape)
        pool, spread = pool_and_spread(source, source, slots, frames.device)

        tokens, whole = self.branch(resampled(pool, local[..., :POOLED]), seen.sizes, kind)
        added = self.own(frames[:, -1], context, pool) if self.own else (0, 0)
        tokens = self.propagator(tokens + added[0], whole, fields, source.grid.periodic)
        output = self.output(tokens, local, spread, added[1], kind)
        return (seen.guess + seen.doubt * output).unflatten(0, (batch, fields))


class _Branch(nn.Module):
    def __init__(self, fine: int) -> None:
        super().__init__()
        self.pool = OwnLinear(4 * POOLED, fine, _DIMENSIONS)
        self.sizes = Linear(SIZES, 2 * fine)

    def forward(self, slots: Tensor, sizes: Tensor, kind: int) -> tuple[Tensor, Tensor]:
        """The fine tokens, and what every block is told of the stream as a whole."""
        return self.pool(grouped(slots), kind), silu(self.sizes(sizes))


class _Neighbours(nn.Module):
    """One weight holds a plane's 3 x 3 taps and a line's five."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.empty(width, width, 14).uniform_(-1, 1) / (7 * width) ** 0.5
        )

    def forward(self, x: Tensor, periodic: Periodic, spacing: int) -> Tensor:
        line, plane = self.weight.split([5, 9], -1)
        kernel = plane.unflatten(-1, (3, 3)) if len(periodic) == 2 else line[:, :, None]
        return convolve(x, kernel, None, periodic, spacing)


class _Block(nn.Module):
    """A convolution, then an MLP whose gains come from means over the domain and the fields."""

    def __init__(self, width: int, told: int) -> None:
        super().__init__()
        self.mixing_norm, self.mixing = nn.LayerNorm(width), _Neighbours(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.others, self.summary = Linear(width, width), Linear(width + told, told)
        self.gains = Linear(told, 2 * width)
        self.up, self.down = Linear(width, 2 * width), Linear(width, width)

    def forward(
        self, x: Tensor, whole: Tensor, fields: int, periodic: Periodic, spacing: int = 1
    ) -> tuple[Tensor, Tensor]:
        space = tuple(range(1, x.ndim - 1))
        x = x + self.mixing(self.mixing_norm(x), periodic, spacing)
        h = self.mlp_norm(x)
        gain, shift = self.gains(whole)[(slice(None), *[None] * len(space))].chunk(2, -1)
        if fields > 1:
            by_field = h.unflatten(0, (-1, fields))
            others = ((by_field.sum(1, True) - by_field) / (fields - 1) ** 0.5).flatten(0, 1)
            shift = shift + self.others(others)
        else:
            # ZeRO needs every parameter in every step.
            shift = shift + 0 * self.others(h.flatten(1, -2)[:1, :1].detach()).sum()
        gate, value = self.up(torch.addcmul(shift, h, 1 + gain)).chunk(2, -1)
        # Means of these products are correlations, from which coefficients can be told.
        products = silu(gate) * value
        whole = whole + self.summary(torch.cat([products.mean(space), whole], -1)).tanh()
        return x + self.down(products), whole


class _Propagator(nn.Module):
    def __init__(self, fine: int, width: int, depth: int) -> None:
        super().__init__()
        self.before = _Block(fine, 2 * fine)
        self.merge = Linear(4 * fine, width)
        self.blocks = nn.ModuleList(_Block(width, 2 * fine) for _ in range(depth))
        self.split = Linear(width, 4 * fine)
        self.after = _Block(fine, 2 * fine)
        self.last = Linear(2 * fine, fine)

    def forward(self, fine: Tensor, whole: Tensor, fields: int, periodic: Periodic) -> Tensor:
        kind = len(periodic) - 1
        fine, whole = self.before(fine, whole, fields, periodic)
        tokens = self.merge(grouped(fine)).to(fine.dtype)
        for number, block in enumerate(self.blocks):
            spacing = _SPACINGS[number % len(_SPACINGS)] if kind else 1
            tokens, whole = block(tokens, whole, fields, periodic, spacing)
        fine, whole = self.after(fine + ungrouped(self.split(tokens)), whole, fields, periodic)
        return fine + self.last(whole)[(slice(None), *[None] * (kind + 1))]


class _Output(nn.Module):
    """The tokens say how much of each local term a point takes."""

    def __init__(self, fine: int, thin: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(fine)
        self.spread = OwnLinear(fine, 4 * thin, _DIMENSIONS)
        self.terms = OwnLinear(LOCAL, thin, _DIMENSIONS)

    def forward(
        self,
        tokens: Tensor,
        local: Tensor,
        spread: Weights,
        own: Tensor | int,
        kind: int,
    ) -> Tensor:
        shares = resampled(spread, ungrouped(self.spread(self.norm(tokens), kind)))
        terms = self.terms(local, kind) + own
        return (shares.float() * terms.float()).sum(-1) * (0.3 / terms.shape[-1] ** 0.5)


class _FieldMaps(FieldTable):
    """For each field, a linear map of all the source's fields and of the place. It starts at 0."""

    def __init__(self, sources: Sequence[Description], width: int) -> None:
        super().__init__()
        rows = sum(len(source.fields) for source in sources)
        self.table = nn.Parameter(torch.zeros(rows, 1 + _PLACES + MAX_FIELDS, width))

    def forward(self, features: Float[Tensor, "batch *grid feature"], rows: slice) -> Tensor:
        weight = self.table[rows, : features.shape[-1]]
        return (features.flatten(1, -2)[:, None] @ weight).unflatten(2, features.shape[1:-1])


class _Own(nn.Module):
    """What a source adds to the fine tokens and the local terms: its units, places and inputs."""

    def __init__(self, sources: Sequence[Description], fine: int, thin: int) -> None:
        super().__init__()
        self.tokens, self.terms = _FieldMaps(sources, fine), _FieldMaps(sources, thin)
        self.token_inputs = InputEmbedding(sources, fine, per_channel=4)
        self.term_inputs = InputEmbedding(sources, thin)

    def forward(
        self,
        newest: Float[Tensor, "batch field *grid"],
        context: Context,
        pool: Weights,
    ) -> tuple[Tensor, Tensor]:
        sides = newest.shape[2:]
        axes = [(torch.arange(side, device=newest.device) + 0.5) / side for side in sides]
        places = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
        places = nn.functional.pad(places, (0, 2 - len(sides)), value=0.5)
        angles = 2 * torch.pi * places
        fixed = torch.cat(
            [torch.ones_like(places[..., :1]), places - 0.5, angles.sin(), angles.cos()], -1
        )
        features = torch.cat([fixed.expand(len(newest), *fixed.shape), newest.movedim(1, -1)], -1)
        coarse = grouped(resampled(pool, features)).unflatten(-1, (4, -1)).mean(-2)
        given = context.inputs
        if given is not None:
            given = grouped(resampled(pool, given)).unflatten(-1, (4, -1)).mT.flatten(-2)
        tokens, terms = self.tokens(coarse, context.rows), self.terms(features, context.rows)
        tokens = tokens + self.token_inputs(torch.zeros_like(tokens[:, 0]), context, given)[:, None]
        terms = terms + self.term_inputs(torch.zeros_like(terms[:, 0]), context)[:, None]
        return tokens.flatten(0, 1), terms.flatten(0, 1)
