"""The scalar Burgers equation in 2D. Its shocks are far thinner than a cell."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from pdeloom.fields.description import Field, Grid
from pdeloom.fields.symmetry import Orientation
from pdeloom.solvers.equation import CoefficientTensors, Equation, Frames, PerTrajectory, Scheme
from pdeloom.solvers.finite_volume import FiniteVolumeScheme, pad


class Burgers(Equation):
    """u_t + (u²/2)_x + (u²/2)_y = diffusivity Δu."""

    name = "burgers"
    fields = (Field(name="u", offset=(0.5, 0.5), conserved=True),)
    default_domain = ((-1, 1), (-1, 1))

    diffusivity: NonNegativeFloat = 0.001 / torch.pi
    """The coefficient of Δu."""

    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        return _Scheme(grid, self.coefficient("diffusivity", given).to(like))

    def sign_under(self, turn: Orientation) -> int | None:
        # u is a velocity along the diagonal, so only the reflection of both axes is a symmetry.
        return {0: 1, 2: -1}.get(sum(turn.mirrors))


class _Scheme(FiniteVolumeScheme):
    per_trajectory = ("_diffusivity",)

    def __init__(self, grid: Grid, diffusivity: Tensor) -> None:
        super().__init__(grid)
        self._diffusivity = diffusivity

    def step_rate(self, state: Frames) -> PerTrajectory:
        return super().step_rate(state) + self._diffusivity.flatten() * self.per_diffusivity

    def face_flux(self, below: Frames, above: Frames, axis: int) -> Frames:
        # Godunov's flux: the exact solution of the Riemann problem.
        upwind = torch.maximum(below, -above).clamp_(min=0)
        return (upwind * upwind).mul_(0.5)

    def add_diffusion(self, flux: Frames, primitive: Frames, axis: int) -> None:
        jump = pad(primitive, 2 + axis, 1, periodic=True).diff(dim=2 + axis)
        flux.addcmul_(jump, self._diffusivity, value=-1 / self.spacing[axis])

    def wave_speed(self, q: Frames) -> Tensor:
        return q.abs()
