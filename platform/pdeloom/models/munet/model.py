"""mUnet as an emulator: its state is the coarsened fields and nothing else."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import torch
from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor

from pdeloom.fields.constraints import CurlConstraint, constraint_for, supported_constraint
from pdeloom.fields.description import Description
from pdeloom.models.factors import fitted_factor
from pdeloom.models.interface import Architecture, Context, Model, Resolutions
from pdeloom.models.layers.processors import AnyProcessor, UnetSettings
from pdeloom.models.munet.update import Physics, State, Update
from pdeloom.models.noise import Noise, noisy_latents

Kind = Literal["none", "flux", "curl"]
# `auto` is stored as what it chose for each source, by name.
ConstraintChoice = Literal["auto"] | Kind | dict[str, Kind]


class MunetSettings(Architecture):
    """docs/hre.md explains each setting."""

    type: str = "munet"
    factor: PositiveInt | Literal["auto"] = "auto"
    processor: AnyProcessor = UnetSettings()
    constraint: ConstraintChoice = "none"

    def fitted(self, sources: Sequence[Description]) -> Self:
        factor = fitted_factor(sources, self.factor)
        kinds = {source.name: self.constraint_of(source) for source in sources}
        for source in sources:
            constraint_for(source, kinds[source.name])
        if self.constraint == "auto" or isinstance(self.constraint, dict):
            earlier = {} if self.constraint == "auto" else self.constraint
            return self.replace(factor=factor, constraint={**earlier, **kinds})
        return self.replace(factor=factor)

    def constraint_of(self, source: Description) -> str:
        """A source that the settings do not name, as in fine-tuning, gets what it supports."""
        asked = self.constraint
        kind = asked.get(source.name, "auto") if isinstance(asked, dict) else asked
        return (supported_constraint(source) or "none") if kind == "auto" else kind

    def guarantee(self, source: Description) -> str | None:
        return None if (kind := self.constraint_of(source)) == "none" else f"the {kind} constraint"

    def gains_from_bfloat16(self) -> bool:
        return self.processor.channels >= 64

    def build(self, sources: Sequence[Description], history: int) -> "Munet":
        return Munet(self.fitted(sources), sources, history)


class Munet(Model):
    corrects = True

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
        self.processor = Update(settings.processor, sources, history, latents)
        self._physics = [Physics.of(source, settings.constraint_of(source)) for source in sources]

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> State:
        return State(context, self._physics[context.number], history)

    def astray(self, history: Tensor, context: Context, noise: Noise) -> State:
        state = self.encode(history, context)
        window, constraint = state.window, state.physics.constraint
        if isinstance(constraint, CurlConstraint):
            # No step could take a divergence out again. A curl of white noise has variance 2.
            potential = noise.usual((window.shape[1], 1, *window.shape[3:])) / 2**0.5
            window = constraint.update(window, potential * context.change.mean())
        else:
            window = context.noisy(window, noise)
        latents = (
            None if state.latents is None else noisy_latents(state.latents, context.change, noise)
        )
        return replace(state, window=window, latents=latents)

    def latents(self, state: State) -> Tensor | None:
        return state.latents

    def step(self, state: State, context: Context | None = None) -> State:
        state = replace(state, context=context) if context else state
        fields, *latents = self.processor(state.window, state.latents, state)
        window = torch.cat([state.window[:, 1:], state.context.corrected(fields)[:, None]], 1)
        return replace(state, window=window, latents=latents[0] if latents else None)

    def read(self, state: State) -> Float[Tensor, "batch field *grid"]:
        return state.window[:, -1]
