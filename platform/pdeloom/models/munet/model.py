"""mUnet as an emulator: its state is the coarsened fields and nothing else."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal, Self

import torch
from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor

from pdeloom.fields.constraints import constraint_for
from pdeloom.fields.description import Description
from pdeloom.models.interface import Architecture, Context, Model, Resolutions
from pdeloom.models.munet.factors import fitted_factor
from pdeloom.models.munet.processors import AnyProcessor, UnetSettings
from pdeloom.models.munet.stepper import Physics, State, Stepper


class MunetSettings(Architecture):
    """docs/hre.md explains each setting."""

    type: str = "munet"
    factor: PositiveInt | Literal["auto"] = "auto"
    processor: AnyProcessor = UnetSettings()
    constraint: Literal["auto", "none", "flux", "curl"] = "none"

    def fitted(self, sources: Sequence[Description]) -> Self:
        factor = fitted_factor(sources, self.factor)
        for source in sources:
            constraint_for(source, self.constraint)
        return self.replace(factor=factor)

    def gains_from_bfloat16(self) -> bool:
        return self.processor.channels >= 64

    def build(self, sources: Sequence[Description], history: int) -> "Munet":
        return Munet(self.fitted(sources), sources, history)


class Munet(Model):
    def __init__(
        self,
        settings: MunetSettings,
        sources: Sequence[Description],
        history: int,
        latents: int = 0,
    ) -> None:
        super().__init__()
        assert settings.factor != "auto"
        self.resolutions = Resolutions(reads=settings.factor, writes=settings.factor)
        self.processor = Stepper(settings.processor, sources, history, latents)
        first_rows = accumulate((len(source.fields) for source in sources[:-1]), initial=0)
        self._physics = {
            row: Physics.of(source, settings.constraint)
            for row, source in zip(first_rows, sources, strict=True)
        }

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> State:
        return State(context, self._physics[context.rows.start], history)

    def step(self, state: State) -> State:
        fields, *latents = self.processor(state.window, state.latents, state)
        window = torch.cat([state.window[:, 1:], fields[:, None]], 1)
        return replace(state, window=window, latents=latents[0] if latents else None)

    def read(self, state: State) -> Float[Tensor, "batch field *grid"]:
        return state.window[:, -1]
