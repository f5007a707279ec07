"""Incompressible Navier-Stokes on a staggered grid: Kolmogorov flow and decaying turbulence."""

import math

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from pdeloom.fields.description import Field, Grid
from pdeloom.fields.operators import project_divergence_free
from pdeloom.solvers.equation import (
    CoefficientTensors,
    Equation,
    Frames,
    PerTrajectory,
    Scheme,
    largest,
)
from pdeloom.solvers.finite_volume import face_values, neighbours, pad
from pdeloom.solvers.runge_kutta import projected_rk4

# Courant numbers, summed over the axes. With central fluxes, advection and damping are at right
# angles in the complex plane, where RK4 is stable within 2.6 of the origin. Upwind, it allows 1.39.
_CENTRAL_COURANT, _LIMITED_COURANT = 2.5, 1.3


class Incompressible(Equation):
    """u_t + ∇·(u⊗u) = -∇p + viscosity Δu + A sin(k y) e_x - drag u, with ∇·u = 0."""

    name = "incompressible"
    fields = (
        Field(name="u", offset=(1, 0.5), vector="velocity", conserved=True),
        Field(name="v", offset=(0.5, 1), vector="velocity", conserved=True),
    )
    default_domain = ((0, 2 * math.pi), (0, 2 * math.pi))
    divergence_free = ("velocity",)

    viscosity: NonNegativeFloat = 1e-3
    """The kinematic viscosity."""
    drag: NonNegativeFloat = 0.0
    """The coefficient of linear drag."""
    forcing_amplitude: float = 0.0
    """The amplitude A of the Kolmogorov forcing. 0 gives decaying turbulence."""
    forcing_wavenumber: float = 4.0
    """The angular wavenumber k of the forcing."""
    limiter: bool = False
    """Use slope-limited upwind fluxes, for grids too coarse to resolve the viscous scale."""

    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        return _Scheme(self, grid, like, given)

    def forcing(self, grid: Grid, given: CoefficientTensors) -> Frames:
        y = torch.from_numpy(grid.positions(1, 0.5))
        angles = self.coefficient("forcing_wavenumber", given) * y
        along_x = self.coefficient("forcing_amplitude", given) * angles.sin()
        return torch.cat([along_x, torch.zeros_like(along_x)], 1)

    def forcing_has_mean(self, grid: Grid) -> bool:
        return abs(self.forcing(grid, {})[:, 0].mean().item()) > 1e-9 * abs(self.forcing_amplitude)

    def forcing_by_field(self, grid: Grid) -> Tensor:
        return self.forcing(grid, {})[0]


class _Scheme(Scheme):
    per_trajectory = ("_viscosity", "_drag", "_forcing", "_base_rate")

    def __init__(
        self, equation: Incompressible, grid: Grid, like: Tensor, given: CoefficientTensors
    ) -> None:
        self._limiter, self._spacing = equation.limiter, grid.spacing
        self._viscosity, self._drag, amplitude = (
            equation.coefficient(name, given).to(like)
            for name in ("viscosity", "drag", "forcing_amplitude")
        )
        self._forcing = equation.forcing(grid, given).to(like)
        self._courant = _LIMITED_COURANT if equation.limiter else _CENTRAL_COURANT
        # The last term is for a fluid at rest, which the forcing speeds up within the step.
        self._base_rate = (
            2 * self._viscosity * sum(h**-2 for h in grid.spacing)
            + 4 * self._drag
            + (amplitude.abs() / min(grid.spacing)).sqrt()
        ).flatten()

    def to_state(self, u: Frames) -> Frames:
        return project_divergence_free(u, self._spacing)

    def step_rate(self, state: Frames) -> PerTrajectory:
        (u, v), (hx, hy) = state.abs().unbind(1), self._spacing
        advective = largest(u.add(v, alpha=hx / hy)) / (hx * self._courant)
        if self._limiter:
            return advective + self._base_rate
        return (advective**2 + self._base_rate**2).sqrt()

    def step(self, state: Frames, dt: Tensor) -> Frames:
        tendency = self._upwind if self._limiter else self._central
        return projected_rk4(tendency, self.to_state, state, dt)

    def _central(self, velocity: Frames) -> Frames:
        """The tendency up to a gradient, which the projection removes. This halves the fluxes."""
        (u, v), (hx, hy), viscosity = velocity.unbind(1), self._spacing, self._viscosity[:, 0]
        north, east = u.roll(-1, 2), v.roll(-1, 1)
        # Without divergence, the Laplacian of a velocity is minus the curl of its vorticity.
        spin = (east - v).sub_(north - u, alpha=hx / hy)
        # Each is four times a flux: uv at the corners, and uu - vv at the centres.
        shear = north.add_(u).mul_(east.add_(v))
        of_u = torch.addcmul(shear, spin, viscosity, value=4 / hx)
        of_v = shear.addcmul_(spin, viscosity, value=-4 / hx)
        across = v.roll(1, 2).add_(v)
        stretch = u.roll(1, 1).add_(u).square_().addcmul_(across, across, value=-1)
        total = torch.addcmul(self._forcing, velocity, self._drag, value=-1)
        total[:, 0].add_(of_u.roll(1, 2).sub_(of_u), alpha=0.25 / hy)
        total[:, 0].sub_(stretch.roll(-1, 1).sub_(stretch), alpha=0.25 / hx)
        total[:, 1].add_(of_v.roll(1, 1).sub_(of_v), alpha=0.25 / hx)
        return total

    def _upwind(self, velocity: Frames) -> Frames:
        total = torch.addcmul(self._forcing, velocity, self._drag, value=-1)
        for axis, h in enumerate(self._spacing):
            dim = 2 + axis
            # Twice the velocity through the n + 1 faces of each component's own control volume.
            normal = pad(velocity[:, axis : axis + 1], dim, 1, periodic=True)
            along = torch.add(*neighbours(normal, dim))
            lower = neighbours(normal, dim)[0]
            across = lower + lower.roll(-1, 3 - axis)
            carrier = torch.cat([across, along] if axis else [along, across], 1)
            below, above = neighbours(pad(velocity, dim, 1, periodic=True), dim)
            # Four times the flux: the factor is cheaper to take out at the end.
            left, right = face_values(velocity, dim, periodic=True)
            flux = (left + right).mul_(carrier).addcmul_(left.sub_(right), carrier.abs())
            flux.addcmul_(above - below, self._viscosity, value=-4 / h)
            total.sub_(flux.diff(dim=dim), alpha=0.25 / h)
        return total
