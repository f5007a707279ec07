"""What steps a coarse grid: a backbone between the fields and their changes, or a whole model."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from pdeloom.fields.constraints import Constraint
from pdeloom.fields.description import Description
from pdeloom.models.backbones.interface import BackboneSettings
from pdeloom.models.interface import Architecture
from pdeloom.models.layers.coordinates import PlaceEmbedding
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.tables import FieldInput, FieldOutput
from pdeloom.models.step import State
from pdeloom.models.wrappers.nesting import Nested


class BackboneProcessor(nn.Module):
    """It gives the changes of the fields, or their fluxes or potential, and the next latents."""

    def __init__(
        self,
        settings: BackboneSettings,
        sources: Sequence[Description],
        history: int,
        factor: int,
        latents: int,
        positions: bool,
    ) -> None:
        super().__init__()
        ndim, width = sources[0].grid.ndim, settings.channels
        self.periodic = [source.grid.periodic for source in sources]
        self.fields_in = FieldInput(sources, history, width, bias=True)
        self.network = settings.backbone(ndim)
        # It bounds each step's change, so that no rollout overflows.
        self.norm = nn.LayerNorm(width)
        self.fields_out = FieldOutput(sources, width, per_field=ndim, gain=0.1)
        self.latents_in = nn.Linear(latents, width, bias=False) if latents else None
        self.latents_out = nn.Linear(width, latents) if latents else None
        self.inputs = InputEmbedding(sources, width)
        self.place = PlaceEmbedding(ndim, width, factor) if positions else None

    def started(self, state: State) -> State:
        return state

    def forward(self, frames: Tensor, latents: Tensor | None, state: State) -> tuple[Tensor, ...]:
        """The tensors of `state` come as arguments too, since ZeRO-3 hooks only those it sees."""
        context = state.context
        x = self.inputs(self.fields_in(frames.movedim((1, 2), (-2, -1)), context.rows), context)
        if self.place is not None:
            x = self.place(x, context)
        if self.latents_in is not None:
            x = x + self.latents_in(latents)
        x = self.norm(self.network(x, self.periodic[context.number]))
        values = self.fields_out(x, context.rows).movedim(-1, 1)
        wanted = _channels(state.constraint, frames.shape[2], frames.ndim - 3)
        if wanted != list(range(values.shape[1])):
            values = torch.stack([values[:, channel] for channel in wanted], 1)
        if self.latents_out is None or latents is None:
            return (values,)
        change = self.latents_out(x).to(latents)
        return values, torch.addcmul(latents, change, context.change.mean())


class ModelProcessor(nn.Module):
    """It gives the next frame and latents. To the model, the latents are more fields."""

    def __init__(
        self,
        inner: Architecture,
        sources: Sequence[Description],
        history: int,
        factor: int,
        latents: int,
    ) -> None:
        super().__init__()
        self.nested = Nested(inner, sources, history, factor, latents)

    def started(self, state: State) -> State:
        """Such a model gives no fluxes or potential, so its frames are projected instead."""
        projection = state.projection
        if state.constraint is not None:
            projection = state.constraint.as_projection(state.frames[:, -1], projection)
        return replace(state, cache=self.nested.inside(state.context), projection=projection)

    def forward(self, frames: Tensor, latents: Tensor | None, state: State) -> tuple[Tensor, ...]:
        inner, fields = self.nested.driven(state.cache, state.context), frames.shape[2]
        if latents is None:
            return (self.nested(frames, inner),)
        held = latents.movedim(-1, 1)[:, None].expand(-1, frames.shape[1], -1, *frames.shape[3:])
        frame = self.nested(torch.cat([frames, held], 2), inner)
        return frame[:, :fields], frame[:, fields:].movedim(1, -1)


def _channels(constraint: Constraint | None, fields: int, ndim: int) -> list[int]:
    """Which of the output table's values, one per field and axis, an update takes."""
    owners = constraint.update_fields if constraint else list(range(fields))
    return [field * ndim + owners[:n].count(field) for n, field in enumerate(owners)]
