"""Incompressible Navier-Stokes on a staggered grid: Kolmogorov flow and decaying turbulence."""

import math

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from pdeloom.fields.description import Field, Grid
from pdeloom.solvers.equation import Equation, Frames, PerTrajectory, Scheme, largest
from pdeloom.solvers.finite_volume import face_values, neighbours, pad
from pdeloom.solvers.runge_kutta import projected_rk4
from pdeloom.solvers.spectral import Modes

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
    drag: NonNegativeFloat = 0.0
    forcing_amplitude: float = 0.0
    forcing_wavenumber: float = 4.0
    # Upwind fluxes from limited slopes, for grids too coarse for the viscosity to smooth them.
    limiter: bool = False

    def discretise(self, grid: Grid, like: Tensor) -> Scheme:
        return _Scheme(self, grid, like)

    def forcing(self, grid: Grid) -> Tensor:
        y = torch.from_numpy(grid.positions(1, 0.5))
        return self.forcing_amplitude * torch.sin(self.forcing_wavenumber * y)

    def forcing_has_mean(self, grid: Grid) -> bool:
        return abs(self.forcing(grid).mean().item()) > 1e-9 * abs(self.forcing_amplitude)

    def forcing_by_field(self, grid: Grid) -> Tensor:
        along_x = self.forcing(grid)
        return torch.stack([along_x, torch.zeros_like(along_x)])[:, None]


class _Scheme(Scheme):
    def __init__(self, equation: Incompressible, grid: Grid, like: Tensor) -> None:
        self._equation, self._spacing, self._modes = equation, grid.spacing, Modes(grid, like)
        self._forcing = equation.forcing_by_field(grid).to(like)
        # The five-point Laplacian's own eigenvalues: the exact ones would leave some divergence.
        x, y = (
            (2 / h * torch.sin(k * h / 2)) ** 2
            for k, h in zip(self._modes.k, grid.spacing, strict=True)
        )
        self._inverse_laplacian = self._modes.paired(torch.where(x + y > 0, -1 / (x + y), 0))
        self._courant = _LIMITED_COURANT if equation.limiter else _CENTRAL_COURANT
        # The last term is for a fluid at rest, which the forcing speeds up within the step.
        self._base_rate = (
            2 * equation.viscosity * sum(h**-2 for h in grid.spacing)
            + 4 * equation.drag
            + math.sqrt(abs(equation.forcing_amplitude) / min(grid.spacing))
        )

    def to_state(self, u: Frames) -> Frames:
        return self._project(u.clone())

    def step_rate(self, state: Frames) -> PerTrajectory:
        (u, v), (hx, hy) = state.abs().unbind(1), self._spacing
        advective = largest(u.add_(v, alpha=hx / hy)) / (hx * self._courant)
        if self._equation.limiter:
            return advective + self._base_rate
        return (advective**2 + self._base_rate**2).sqrt()

    def step(self, state: Frames, dt: Tensor) -> Frames:
        tendency = self._upwind if self._equation.limiter else self._central
        return projected_rk4(tendency, self._project, state, dt)

    def _central(self, velocity: Frames) -> Frames:
        """Up to a gradient, which the projection removes. That leaves three fluxes of six."""
        (u, v), (hx, hy), viscosity = velocity.unbind(1), self._spacing, self._equation.viscosity
        north, east = u.roll(-1, 2), v.roll(-1, 1)
        # Without divergence, the Laplacian of a velocity is minus the curl of its vorticity.
        spin = (east - v).sub_(north - u, alpha=hx / hy)
        # Each is four times a flux: uv at the corners, and uu - vv at the centres.
        shear = north.add_(u).mul_(east.add_(v))
        of_u = torch.add(shear, spin, alpha=4 * viscosity / hx)
        of_v = shear.sub_(spin, alpha=4 * viscosity / hx)
        across = v.roll(1, 2).add_(v)
        stretch = u.roll(1, 1).add_(u).square_().addcmul_(across, across, value=-1)
        total = torch.add(self._forcing, velocity, alpha=-self._equation.drag)
        total[:, 0].add_(of_u.roll(1, 2).sub_(of_u), alpha=0.25 / hy)
        total[:, 0].sub_(stretch.roll(-1, 1).sub_(stretch), alpha=0.25 / hx)
        total[:, 1].add_(of_v.roll(1, 1).sub_(of_v), alpha=0.25 / hx)
        return total

    def _upwind(self, velocity: Frames) -> Frames:
        total = velocity * -self._equation.drag
        total += self._forcing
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
            flux = (left + right).mul_(carrier).addcmul_(left.sub_(right), carrier.abs_())
            flux.sub_(above - below, alpha=4 * self._equation.viscosity / h)
            total.sub_(flux.diff(dim=dim), alpha=0.25 / h)
        return total

    def _project(self, velocity: Frames) -> Frames:
        """Remove the divergent part, in place."""
        (u, v), (hx, hy) = velocity.unbind(1), self._spacing
        outflow = (u - u.roll(1, 1)).add_(v - v.roll(1, 2), alpha=hx / hy)
        spectrum = self._modes.forward(outflow)
        torch.view_as_real(spectrum).mul_(self._inverse_laplacian)
        pressure = self._modes.inverse(spectrum)
        u.sub_(pressure.roll(-1, 1).sub_(pressure), alpha=1 / (hx * hx))
        v.sub_(pressure.roll(-1, 2).sub_(pressure), alpha=1 / (hx * hy))
        return velocity
