"""mUnet: any processor on a coarser grid, whose state is the coarsened fields alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from jaxtyping import Float
from pydantic import BeforeValidator, PositiveInt, SerializeAsAny
from torch import Tensor

from pdeloom.base.settings import by_type
from pdeloom.fields.constraints import constraint_for, supported_constraint
from pdeloom.fields.description import Description, Domain
from pdeloom.fields.symmetry import is_translation_invariant
from pdeloom.models.backbones.interface import BackboneSettings
from pdeloom.models.backbones.registry import PROCESSORS
from pdeloom.models.backbones.unet import UnetSettings
from pdeloom.models.factors import resolved_factor
from pdeloom.models.interface import Architecture, Context, Resolutions
from pdeloom.models.registry import architecture
from pdeloom.models.step import AutoregressiveModel, Output, State
from pdeloom.models.wrappers.nesting import as_seen_inside
from pdeloom.models.wrappers.processors import BackboneProcessor, ModelProcessor

Kind = Literal["none", "flux", "curl"]
# `auto` is stored as what it chose for each source, by name.
ConstraintChoice = Literal["auto"] | Kind | dict[str, Kind]


def _processor(given: Any) -> Any:
    is_network = isinstance(given, dict) and str(given.get("type", "unet")) in PROCESSORS
    return by_type(given, PROCESSORS, "unet", "processor") if is_network else architecture(given)


Processor = Annotated[SerializeAsAny[BackboneSettings | Architecture], BeforeValidator(_processor)]


class MunetSettings(Architecture):
    type: str = "munet"
    """The model's name."""
    factor: PositiveInt | Literal["auto"] = "auto"
    """The model steps the stored grid coarsened by this. `auto` aims at 32 cells, or 16²."""
    processor: Processor = UnetSettings()
    """What steps the coarse grid: the backbone `unet` or `dilated_resnet`, or any model."""
    constraint: ConstraintChoice = "none"
    """Predict fluxes (`flux`), a potential (`curl`) or changes (`none`). `auto` takes what fits."""
    positions: bool | Literal["auto"] = "auto"
    """Let a backbone read where each cell is. `auto` does so for imported or forced data."""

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

    def resolved(self, sources: Sequence[Description]) -> Self:
        factor = resolved_factor(sources, self.factor)
        kinds = {source.name: self.constraint_of(source) for source in sources}
        for source in sources:
            constraint_for(source, kinds[source.name])
        decided: dict[str, Any] = {"factor": factor}
        if self.positions == "auto":
            decided["positions"] = not all(map(is_translation_invariant, sources))
        if self.constraint == "auto" or isinstance(self.constraint, dict):
            decided["constraint"] = ({} if self.constraint == "auto" else self.constraint) | kinds
        if isinstance(self.processor, Architecture):
            inner = [as_seen_inside(source, factor, self.latent_count) for source in sources]
            decided["processor"] = self.processor.resolved_for(inner)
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
        return Munet(self.resolved(sources), sources, history)


class Munet(AutoregressiveModel):
    def __init__(
        self, settings: MunetSettings, sources: Sequence[Description], history: int
    ) -> None:
        super().__init__()
        assert settings.factor != "auto"
        self.resolutions = Resolutions(reads=settings.factor, writes=settings.factor)
        inner, shape = settings.processor, (history, settings.factor, settings.latent_count)
        self.predicts_change = not isinstance(inner, Architecture)
        self.processor = (
            ModelProcessor(inner, sources, *shape)
            if isinstance(inner, Architecture)
            else BackboneProcessor(inner, sources, *shape, bool(settings.positions))
        )
        # As the model was built for them. Data that use a source's weights use these too.
        self.sources = list(sources)
        self._constraints = [constraint_for(s, settings.constraint_of(s)) for s in sources]

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> State:
        state = super().encode(history, context)
        return self.processor.started(replace(state, constraint=self._constraints[context.number]))

    def network_output(self, state: State) -> Output:
        return Output(*self.processor(state.frames, state.latents, state))
