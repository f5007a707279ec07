"""One step on the coarse grid: fields and latents in, a processor, their changes out."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.fields.constraints import Constraint, constraint_for
from pdeloom.fields.description import Description
from pdeloom.fields.promises import Corrector
from pdeloom.models.interface import Context
from pdeloom.models.layers.coordinates import PlaceEmbedding
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.processors import ProcessorSettings
from pdeloom.models.layers.tables import FieldInput, FieldOutput


@dataclass(frozen=True)
class Physics:
    """A source as the model was built for it. Data that borrow its weights borrow this too."""

    description: Description
    constraint: Constraint | None
    # Which of the output table's values, one per field and axis, the update takes.
    channels: list[int]

    @classmethod
    def of(cls, source: Description, kind: str) -> "Physics":
        constraint = constraint_for(source, kind)
        fields = constraint.update_fields if constraint else list(range(len(source.fields)))
        channels = [f * source.grid.ndim + fields[:n].count(f) for n, f in enumerate(fields)]
        return cls(source, constraint, channels)

    @property
    def periodic(self) -> tuple[bool, ...]:
        return self.description.grid.periodic


@dataclass(frozen=True)
class State:
    context: Context
    physics: Physics
    window: Float[Tensor, "batch time field *grid"]
    latents: Float[Tensor, "batch *grid latent"] | None = None
    # For a whole model as the processor: what it is told, and what its frames are held to.
    inner: Context | None = None
    corrector: Corrector | None = None

    def corrected(self, frame: Tensor) -> Tensor:
        return (self.corrector or self.context.corrected)(frame)


class Update(nn.Module):
    def __init__(
        self,
        processor: ProcessorSettings,
        sources: Sequence[Description],
        history: int,
        factor: int,
        latents: int,
        positions: bool,
    ) -> None:
        super().__init__()
        ndim, width = sources[0].grid.ndim, processor.channels
        self.fields_in = FieldInput(sources, history, width, bias=True)
        self.network = processor.build(ndim)
        # It bounds each step's change, so that no rollout overflows.
        self.norm = nn.LayerNorm(width)
        self.fields_out = FieldOutput(sources, width, per_field=ndim, gain=0.1)
        # Too thin to repay a call to oneDNN.
        self.latents_in = nn.Linear(latents, width, bias=False) if latents else None
        self.latents_out = nn.Linear(width, latents) if latents else None
        self.inputs = InputEmbedding(sources, width)
        self.place = PlaceEmbedding(ndim, width, factor) if positions else None

    def begun(self, state: State) -> State:
        return state

    def forward(self, window: Tensor, latents: Tensor | None, state: State) -> tuple[Tensor, ...]:
        """The next fields, and the next latents if there are any.

        The tensors of `state` come as arguments too, since ZeRO-3 hooks only those that it sees.
        """
        context, physics = state.context, state.physics
        x = self.inputs(self.fields_in(window.movedim((1, 2), (-2, -1)), context.rows), context)
        if self.place is not None:
            x = self.place(x, context)
        if self.latents_in is not None:
            x = x + self.latents_in(latents)
        x = self.norm(self.network(x, physics.periodic))

        change = context.change.repeat_interleave(len(physics.periodic))
        output = (self.fields_out(x, context.rows) * change).movedim(-1, 1)
        if physics.channels != list(range(output.shape[1])):
            output = torch.stack([output[:, channel] for channel in physics.channels], 1)
        last = window[:, -1]
        fields = physics.constraint.update(last, output) if physics.constraint else last + output
        if self.latents_out is None or latents is None:
            return (fields,)
        return fields, torch.addcmul(latents, self.latents_out(x).to(latents), change.mean())
