"""A whole model as the processor. To it, the latents are more fields."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from pdeloom.fields.constraints import CurlConstraint
from pdeloom.fields.description import Description
from pdeloom.fields.promises import Corrector
from pdeloom.models.interface import Architecture
from pdeloom.models.munet.update import State
from pdeloom.models.nesting import Nested


class NestedUpdate(nn.Module):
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

    def begun(self, state: State) -> State:
        """Such a model gives no fluxes or potential, so its frames are projected instead."""
        context, (source, constraint) = (
            state.context,
            (state.physics.description, state.physics.constraint),
        )
        corrector = context.corrector
        if constraint is not None:
            means = state.window[:, -1].flatten(2).mean(2).unbind(1)
            pairs = zip(means, source.fields, strict=True)
            kept = torch.stack([m if f.conserved else m * torch.nan for m, f in pairs], 1)
            corrector = replace(corrector or Corrector(None, None, None), means=kept)
        if corrector and isinstance(constraint, CurlConstraint):
            corrector = replace(corrector, solenoidal=([0, 1],), spacing=source.grid.spacing)
        return replace(state, inner=self.nested.inside(context), corrector=corrector)

    def forward(self, window: Tensor, latents: Tensor | None, state: State) -> tuple[Tensor, ...]:
        assert state.inner is not None
        inner, fields = self.nested.driven(state.inner, state.context), window.shape[2]
        if latents is None:
            return (self.nested(window, inner),)
        held = latents.movedim(-1, 1)[:, None].expand(-1, window.shape[1], -1, *window.shape[3:])
        frame = self.nested(torch.cat([window, held], 2), inner)
        return frame[:, :fields], frame[:, fields:].movedim(1, -1)
