"""LNO on a mesh or a 3D grid. Its pooling is local, since a dense one grows too fast there."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.base.constants import constant
from pdeloom.fields.description import Description, Grid
from pdeloom.models.geometry.cloud import Cloud
from pdeloom.models.geometry.slots import group_size, grouped, slot_shape, ungrouped
from pdeloom.models.interface import Context, Points
from pdeloom.models.layers.coordinates import unit_axes
from pdeloom.models.layers.derivatives import changes_and_newest
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.mlp import ResidualLayers
from pdeloom.models.layers.tables import FieldInput, FieldOutput
from pdeloom.models.layers.transformer import Block
from pdeloom.models.lno.geometry import REACH, Tokens, tokens_on
from pdeloom.models.lno.parts import Propagator
from pdeloom.models.lno.settings import LnoSettings
from pdeloom.models.step import AutoregressiveModel, Output, State


class _Cache(NamedTuple):
    cloud: Cloud
    where: Tokens
    place: Float[Tensor, "#batch point thin"]


class CloudLno(AutoregressiveModel):
    """A token has a patch of slots, as the lattice's has, and the tokens attend to each other."""

    any_resolution = True

    def __init__(self, s: LnoSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        self.settings, self.trained, dimensions = s, list(sources), sources[0].grid.dimensions
        self.predicts_change = s.residual
        thin, group = s.pointwise_width or s.width, group_size(dimensions)
        self.trunk = Linear(3 * dimensions, thin)
        self.branch = nn.ModuleDict(
            {
                "fields": FieldInput(sources, history, thin, bias=s.source_embedding),
                "inputs": InputEmbedding(sources, thin),
                "hidden": ResidualLayers(thin, s.pointwise_layers),
            }
        )
        # In two stages, from slots to their groups and from those to a token, and back.
        self.phca = nn.ModuleList(
            Linear(*sizes)
            for sizes in (
                (group * (thin + 1), 2 * thin),
                (group * 2 * thin, s.width),
                (s.width, group * 2 * thin),
                (2 * thin, group * thin),
            )
        )
        blocks = [
            Block(s.width, s.heads, round(s.mlp_ratio * s.width), s.gated) for _ in range(s.depth)
        ]
        offsets = (2 * REACH + 1) ** dimensions if s.attention_bias else 0
        self.propagator = Propagator(blocks, InputEmbedding((), s.width), s.heads, offsets)
        self.output = nn.ModuleDict(
            {
                "hidden": ResidualLayers(thin, s.pointwise_layers),
                "fields": FieldOutput(sources, thin, gain=0.1 if s.residual else 1),
            }
        )

    def rollout_cache(self, history: Tensor, context: Context) -> _Cache:
        trained, device = self.trained[context.number], history.device
        slots = slot_shape(trained, int(self.settings.tokens))
        points = context.points or _as_points(context.description.grid, device)
        with torch.autocast(device.type, enabled=False):
            cloud, angle = Cloud.of(points, slots), 2 * torch.pi * points.positions
            place = self.trunk(torch.cat([points.positions, angle.sin(), angle.cos()], -1))
        each = 16 if len(slots) == 1 else 4
        where = tokens_on(tuple(n // each for n in slots), _wraps(context.description.grid), device)
        return _Cache(cloud, where, place)

    def network_output(self, state: State) -> Output:
        s, context, (cloud, where, place) = self.settings, state.context, state.cache
        frames = state.frames.flatten(3)
        read = changes_and_newest(frames, context.change[:, None]) if s.differences else frames
        given = None if context.inputs is None else context.inputs.flatten(1, -2)
        x = self.branch["inputs"](
            self.branch["fields"](read.permute(0, 3, 1, 2), context.rows), context, given
        )
        values = self.branch["hidden"](x + place.to(x.dtype))
        cover = cloud.cover.clamp(max=4).to(values).expand(values.shape[0], *cloud.slots, 1)
        gather, lift, lower, scatter = self.phca
        groups = gather(grouped(torch.cat([cloud.pool(values), cover], -1)))
        tokens = lift(grouped(groups)).to(frames.dtype)
        tokens = self.propagator(tokens.flatten(1, -2), where, context).view_as(tokens)
        x = cloud.unpool(ungrouped(scatter(groups + ungrouped(lower(tokens)))))
        x = self.output["hidden"](x + values if s.skip else x)
        values = self.output["fields"](x, context.rows).mT
        return Output(values.unflatten(-1, state.frames.shape[3:]))


def _wraps(grid: Grid) -> tuple[bool, ...]:
    return (False,) * grid.dimensions if grid.mesh else grid.periodic


@constant
def _as_points(grid: Grid, device: torch.device) -> Points:
    positions = torch.cartesian_prod(*unit_axes(grid, grid.shape, device)).view(1, grid.points, -1)
    return Points(positions, torch.full((1, grid.points), 1 / grid.points, device=device))
