"""Incompressible Navier-Stokes in vorticity form, with the forcing of the FNO benchmark."""

import math

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from pdeloom.fields.description import Field, Grid
from pdeloom.fields.symmetry import Orientation
from pdeloom.solvers.equation import CoefficientTensors, Equation, PerTrajectory, Scheme, largest
from pdeloom.solvers.spectral import IntegratingFactorRK4, Modes

# RK4 is stable on the imaginary axis up to 2.83.
_STABLE_PHASE = 2.8


class NavierStokesVorticity(Equation):
    """w_t + u w_x + v w_y = viscosity Δw + forcing_amplitude (sin θ + cos θ), θ = 2π(x + y)."""

    name = "ns_vorticity"
    fields = (Field(name="w", offset=(0, 0), conserved=True),)
    default_domain = ((0, 1), (0, 1))

    viscosity: NonNegativeFloat = 1e-5
    """The kinematic viscosity."""
    forcing_amplitude: float = 0.1
    """The amplitude of the steady forcing. 0 gives decaying turbulence."""

    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        viscosity, amplitude = (self.coefficient(n, given) for n in type(self).model_fields)
        return _Scheme(viscosity, amplitude, grid, like)

    def forcing(self, grid: Grid) -> Tensor:
        return self.forcing_amplitude * _pattern(grid)

    def forcing_has_mean(self, grid: Grid) -> bool:
        return abs(self.forcing(grid).mean().item()) > 1e-9 * abs(self.forcing_amplitude)

    def forcing_by_field(self, grid: Grid) -> Tensor:
        return self.forcing(grid)[None]

    def sign_under(self, turn: Orientation) -> int:
        return turn.determinant


def _pattern(grid: Grid) -> Tensor:
    angle = 2 * math.pi * np.add.outer(grid.positions(0, 0), grid.positions(1, 0))
    return torch.from_numpy(np.sin(angle) + np.cos(angle))


class _Scheme(IntegratingFactorRK4):
    per_trajectory = (*IntegratingFactorRK4.per_trajectory, "_forcing", "_least_rate")

    def __init__(self, viscosity: Tensor, amplitude: Tensor, grid: Grid, like: Tensor) -> None:
        modes = Modes(grid, like)
        kx, ky = modes.k
        squared = kx**2 + ky**2
        super().__init__(modes, -viscosity * squared)
        stream = torch.where(modes.kept & (squared > 0), 1 / squared, 0) / grid.points
        self._to_velocity = modes.constant(torch.stack([1j * ky * stream, -1j * kx * stream]))
        self._from_shear = modes.constant((kx**2 - ky**2) * modes.kept)
        self._from_stretch = modes.constant(kx * ky * modes.kept)
        self._forcing = modes.constant(amplitude * modes.forward(_pattern(grid)))
        self._fastest = [
            2 * math.pi * ((size - 1) // 3) / (high - low) / _STABLE_PHASE
            for size, (low, high) in zip(grid.shape, grid.domain, strict=True)
        ]
        # A slow flow still needs steps that resolve its spin-up and the forced mode's decay.
        least = 10 * amplitude.abs().sqrt() + 4 * viscosity * 8 * math.pi**2
        self._least_rate = least.flatten().to(like)

    def nonlinear(self, u_hat: Tensor) -> Tensor:
        # Basdevant's form of the advection takes four transforms, where the plain one takes five.
        u, v = self.modes.summed(u_hat * self._to_velocity).unbind(1)
        products = torch.stack([u * v, (v * v).addcmul_(u, u, value=-1)], 1)
        shear, stretch = self.modes.forward(products).split(1, 1)
        tendency = torch.addcmul(self._forcing, shear, self._from_shear)
        return tendency.addcmul_(stretch, self._from_stretch)

    def step_rate(self, state: Tensor) -> PerTrajectory:
        u, v = self.modes.summed(torch.view_as_complex(state) * self._to_velocity).abs_().unbind(1)
        phase = u.mul(self._fastest[0]).add_(v, alpha=self._fastest[1])
        return largest(phase).clamp(min=self._least_rate)
