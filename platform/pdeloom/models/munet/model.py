"""mUnet as an emulator: its state is the coarsened fields and nothing else."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import torch
from jaxtyping import Float
from pydantic import BeforeValidator, PositiveInt, SerializeAsAny
from torch import Tensor

from pdeloom.base.settings import by_type
from pdeloom.fields.constraints import CurlConstraint, constraint_for, supported_constraint
from pdeloom.fields.description import Description, Domain
from pdeloom.fields.symmetry import is_same_everywhere
from pdeloom.models.factors import fitted_factor
from pdeloom.models.interface import Architecture, Context, Model, Resolutions
from pdeloom.models.layers.processors import PROCESSORS, ProcessorSettings, UnetSettings
from pdeloom.models.munet.nested import NestedUpdate
from pdeloom.models.munet.update import Physics, State, Update
from pdeloom.models.nesting import as_seen_inside
from pdeloom.models.noise import Noise, noisy_latents
from pdeloom.models.registry import architecture

Kind = Literal["none", "flux", "curl"]
# `auto` is stored as what it chose for each source, by name.
ConstraintChoice = Literal["auto"] | Kind | dict[str, Kind]


def _processor(given: Any) -> Any:
    is_network = isinstance(given, dict) and str(given.get("type", "unet")) in PROCESSORS
    return by_type(given, PROCESSORS, "unet", "processor") if is_network else architecture(given)


Processor = Annotated[SerializeAsAny[ProcessorSettings | Architecture], BeforeValidator(_processor)]


class MunetSettings(Architecture):
    """docs/hre.md explains each setting."""

    type: str = "munet"
    factor: PositiveInt | Literal["auto"] = "auto"
    processor: Processor = UnetSettings()
    constraint: ConstraintChoice = "none"
    positions: bool | Literal["auto"] = "auto"

    @property
    def imports(self) -> tuple[str, ...]:
        return self.processor.imports if isinstance(self.processor, Architecture) else ()

    @property
    def latent_count(self) -> int:
        return 0

    @property
    def domains(self) -> tuple[Domain, ...]:
        return ("1D", "2D", "3D")

    def made_local(self) -> Self | None:
        reaches = isinstance(self.processor, Architecture) or getattr(
            self.processor, "attention", False
        )
        return None if reaches else self

    def fitted(self, sources: Sequence[Description]) -> Self:
        factor = fitted_factor(sources, self.factor)
        kinds = {source.name: self.constraint_of(source) for source in sources}
        for source in sources:
            constraint_for(source, kinds[source.name])
        decided: dict[str, Any] = {"factor": factor}
        if self.positions == "auto":
            decided["positions"] = not all(map(is_same_everywhere, sources))
        if self.constraint == "auto" or isinstance(self.constraint, dict):
            decided["constraint"] = ({} if self.constraint == "auto" else self.constraint) | kinds
        if isinstance(self.processor, Architecture):
            inner = [as_seen_inside(source, factor, self.latent_count) for source in sources]
            decided["processor"] = self.processor.fitted_to(inner)
        return self.replace(**decided)

    def constraint_of(self, source: Description) -> str:
        """A source that the settings do not name, as in fine-tuning, gets what it supports."""
        asked = self.constraint
        kind = asked.get(source.name, "auto") if isinstance(asked, dict) else asked
        return (supported_constraint(source) or "none") if kind == "auto" else kind

    def guarantee(self, source: Description) -> str | None:
        return None if (kind := self.constraint_of(source)) == "none" else f"the {kind} constraint"

    def gains_from_bfloat16(self) -> bool:
        if isinstance(self.processor, Architecture):
            return self.processor.gains_from_bfloat16()
        return self.processor.channels >= 64

    def build(self, sources: Sequence[Description], history: int) -> "Munet":
        return Munet(self.fitted(sources), sources, history)


class Munet(Model):
    corrects = True

    def __init__(
        self, settings: MunetSettings, sources: Sequence[Description], history: int
    ) -> None:
        super().__init__()
        assert settings.factor != "auto"
        self.resolutions = Resolutions(reads=settings.factor, writes=settings.factor)
        inner, latents = settings.processor, settings.latent_count
        self.processor = (
            NestedUpdate(inner, sources, history, settings.factor, latents)
            if isinstance(inner, Architecture)
            else Update(inner, sources, history, settings.factor, latents, bool(settings.positions))
        )
        self._physics = [Physics.of(source, settings.constraint_of(source)) for source in sources]

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> State:
        return self.processor.begun(
            State(context, self._physics[context.number], self._coarse(history, context))
        )

    def _coarse(self, history: Tensor, context: Context) -> Tensor:
        return history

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
        window = torch.cat([state.window[:, 1:], state.corrected(fields)[:, None]], 1)
        return replace(state, window=window, latents=latents[0] if latents else None)

    def read(self, state: State) -> Float[Tensor, "batch field *grid"]:
        return state.window[:, -1]
