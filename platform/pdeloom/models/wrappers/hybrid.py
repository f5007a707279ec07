"""A numerical solver, corrected by any model that reads its result as the newest frame."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from pdeloom.fields.description import Description, Domain
from pdeloom.models.factors import resolved_factor
from pdeloom.models.interface import Architecture, Context, Model, Resolutions
from pdeloom.models.layers.tables import FieldTable
from pdeloom.models.registry import AnyArchitecture
from pdeloom.models.step import AutoregressiveModel, Output, State
from pdeloom.models.wrappers.known_solver import Solver, SolverSettings
from pdeloom.models.wrappers.nesting import Nested, as_seen_inside


class HybridSettings(Architecture):
    type: str = "hybrid"
    """The model's name."""
    factor: PositiveInt | Literal["auto"] = 1
    """The model steps the stored grid coarsened by this."""
    solver: SolverSettings = SolverSettings()
    """The numerical solver that makes a first guess of each frame."""
    correction: AnyArchitecture = Field({"type": "lattice"}, validate_default=True)
    """The model that corrects the guess."""

    @property
    def imports(self) -> tuple[str, ...]:
        own = [self.solver.function] if self.solver.function else []
        return (*own, *self.correction.imports)

    @property
    def frames_read(self) -> int:
        return max(1, (self.correction.frames_read or 3) - 1)

    @property
    def domains(self) -> tuple[Domain, ...]:
        return self.correction.domains

    def resolved(self, sources: Sequence[Description]) -> Self:
        factor = resolved_factor(sources, self.factor)
        coarse = [as_seen_inside(source, factor, 0) for source in sources]
        return self.replace(factor=factor, correction=self.correction.resolved_for(coarse))

    def gains_from_bfloat16(self) -> bool:
        return self.correction.gains_from_bfloat16()

    def build(self, sources: Sequence[Description], history: int) -> Model:
        return Hybrid(self.resolved(sources), sources, history)


class _Share(FieldTable):
    """How much of the correction each field takes. Untrained, the model is its solver."""

    def __init__(self, sources: Sequence[Description]) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(sum(len(source.fields) for source in sources), 1))

    def forward(self, guess: Tensor, corrected: Tensor, rows: slice) -> Tensor:
        return torch.lerp(guess, corrected, self.table[rows].view(-1, *[1] * (guess.ndim - 2)))


class Hybrid(AutoregressiveModel):
    reads_inputs, predicts_change = True, False

    def __init__(self, s: HybridSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        self.resolutions = Resolutions(int(s.factor), int(s.factor))
        self.correction = Nested(s.correction, sources, history + 1, int(s.factor))
        self.share = _Share(sources)
        self._solvers = [Solver(s.solver, source) for source in self.correction.sources]
        self._learns_through = s.solver.gradients and (
            not s.solver.function or s.solver.arrays == "torch"
        )

    def rollout_cache(self, history: Tensor, context: Context) -> Context:
        return self.correction.inside(context)

    def network_output(self, state: State) -> Output:
        inner = self.correction.driven(state.cache, state.context)
        newest, solver = state.frames[:, -1], self._solvers[inner.number]
        if self.training and not self._learns_through:
            # The gradient then takes the solver's change to be the same from any state.
            with torch.no_grad():
                change = solver(newest.detach(), inner) - newest
            guess = newest + change
        else:
            guess = solver(newest, inner)
        corrected = self.correction(torch.cat([state.frames, guess[:, None]], 1), inner)
        return Output(self.share(guess, corrected, inner.rows))
