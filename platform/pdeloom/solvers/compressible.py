"""A compressible ideal gas on a periodic grid, in conservative variables."""

from typing import Annotated

import pydantic
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Field, Grid
from pdeloom.solvers.equation import (
    CoefficientTensors,
    Equation,
    Frames,
    PerTrajectory,
    Scheme,
    largest,
)
from pdeloom.solvers.finite_volume import FiniteVolumeScheme, HancockScheme, neighbours, pad


class Compressible(Equation):
    """The Euler equations with p = (gamma - 1)(E - rho |u|²/2), and viscous stresses if any."""

    name = "compressible"
    fields = (
        Field(name="rho", offset=(0.5, 0.5), conserved=True, bounds=(0, None)),
        Field(name="mx", offset=(0.5, 0.5), vector="momentum", conserved=True),
        Field(name="my", offset=(0.5, 0.5), vector="momentum", conserved=True),
        Field(name="E", offset=(0.5, 0.5), conserved=True, bounds=(0, None)),
    )
    default_domain = ((0, 1), (0, 1))

    gamma: Annotated[float, pydantic.Field(gt=1)] = 5 / 3
    """The ratio of specific heats."""
    shear_viscosity: NonNegativeFloat = 0.0
    """The dynamic (shear) viscosity. With both viscosities at 0 the flow is inviscid."""
    bulk_viscosity: NonNegativeFloat = 0.0
    """The bulk viscosity, which resists compression."""

    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        gamma, shear, bulk = (self.coefficient(n, given)[:, 0] for n in type(self).model_fields)
        viscous = self.shear_viscosity or self.bulk_viscosity or given.keys() - {"gamma"}
        return _Scheme(gamma.to(like), shear.to(like), bulk.to(like), bool(viscous), grid)

    def check(self, u0: Frames) -> None:
        rho, mx, my, energy = u0.unbind(1)
        if rho.min() <= 0 or (2 * rho * energy - mx**2 - my**2).min() <= 0:
            raise UsageError(
                "compressible: the density or the pressure is not positive everywhere. Give the "
                "fields rho, mx, my, E in this order, with E above the kinetic energy."
            )


class _Scheme(HancockScheme):
    positive = (0, 3)

    per_trajectory = ("_gamma", "_shear", "_bulk")

    def __init__(
        self, gamma: Tensor, shear: Tensor, bulk: Tensor, viscous: bool, grid: Grid
    ) -> None:
        super().__init__(grid)
        self._gamma, self._shear, self._bulk, self._viscous = gamma, shear, bulk, viscous

    def primitive(self, q: Frames) -> Frames:
        rho, mx, my, energy = q.unbind(1)
        u, v = mx / rho, my / rho
        internal = torch.addcmul(energy, mx, u, value=-0.5).addcmul_(my, v, value=-0.5)
        return torch.stack([rho, u, v, internal.mul_(self._gamma - 1)], 1)

    def step(self, state: Frames, dt: Tensor) -> Frames:
        if self._viscous:
            return FiniteVolumeScheme.step(self, state, dt)
        return super().step(state, dt)

    def add_pressure_terms(
        self, minus_dwdt: Frames, w: Frames, along_x: Frames, along_y: Frames
    ) -> None:
        expansion = along_x[:, 1] + along_y[:, 2]
        minus_dwdt[:, 0].addcmul_(w[:, 0], expansion)
        minus_dwdt[:, 1].addcdiv_(along_x[:, 3], w[:, 0])
        minus_dwdt[:, 2].addcdiv_(along_y[:, 3], w[:, 0])
        minus_dwdt[:, 3].addcmul_(w[:, 3], expansion * self._gamma)

    def face_flux(self, below: Frames, above: Frames, axis: int) -> Frames:
        # HLLC, which unlike Rusanov's flux does not smear shear layers at the speed of sound.
        u_below, u_above = below[:, 1 + axis], above[:, 1 + axis]
        sound = torch.maximum(self._sound(below), self._sound(above))
        slowest = torch.minimum(u_below, u_above).sub_(sound)
        fastest = torch.maximum(u_below, u_above).add_(sound)
        swept_below = (slowest - u_below).mul_(below[:, 0])
        swept_above = (fastest - u_above).mul_(above[:, 0])
        contact = (above[:, 3] - below[:, 3]).addcmul_(swept_below, u_below)
        contact.addcmul_(swept_above, u_above, value=-1).div_(swept_below - swept_above)

        # The face lies on one side of the contact. Interpolating by 0 or 1 is faster than `where`.
        is_below = contact.detach().sign().clamp_(min=0)
        upwind = torch.lerp(above, below, is_below[:, None])
        wave = torch.lerp(fastest, slowest, is_below)
        rho, u, v, pressure = upwind.unbind(1)
        normal, tangent = (v, u) if axis else (u, v)
        energy = (u * u).addcmul_(v, v).mul_(rho).mul_(0.5)
        energy.addcdiv_(pressure, self._gamma - 1)

        # Where the flow is supersonic no wave has passed the face, and the state is unchanged.
        passed = (slowest * fastest).detach().sign_().neg_().clamp_(min=0)
        speed = torch.lerp(normal, contact, passed)
        ahead, behind = wave - normal, wave - speed
        pushed = torch.addcmul(pressure, rho * ahead, speed - normal)
        mass = (rho * ahead).div_(behind).mul_(speed)
        work = pushed * speed
        energy.mul_(ahead).addcmul_(pressure, normal, value=-1).add_(work).div_(behind)
        along, across = torch.addcmul(pushed, mass, speed), mass * tangent
        momentum = (across, along) if axis else (along, across)
        return torch.stack([mass, *momentum, work.addcmul_(energy, speed)], 1)

    def add_diffusion(self, flux: Frames, primitive: Frames, axis: int) -> None:
        if not self._viscous:
            return
        other = 1 - axis
        velocity = pad(primitive[:, 1:3], 2 + axis, 1, periodic=True)
        on_face = torch.add(*neighbours(velocity, 2 + axis)) / 2
        along = velocity.diff(dim=2 + axis) / self.spacing[axis]
        across = on_face.roll(-1, 2 + other) - on_face.roll(1, 2 + other)
        across /= 2 * self.spacing[other]
        expansion = along[:, axis] + across[:, other]
        stress = self._shear[:, None] * along
        stress[:, axis] += self._shear * along[:, axis]
        stress[:, axis] += (self._bulk - 2 / 3 * self._shear) * expansion
        stress[:, other] += self._shear * across[:, axis]
        flux[:, 1:3] -= stress
        flux[:, 3] -= (stress * on_face).sum(1)

    def wave_speed(self, q: Frames) -> Tensor:
        primitive = self.primitive(q)
        return torch.maximum(primitive[:, 1].abs(), primitive[:, 2].abs()) + self._sound(primitive)

    def step_rate(self, state: Frames) -> PerTrajectory:
        viscous = (4 / 3 * self._shear + self._bulk).flatten() * self.per_diffusivity
        return super().step_rate(state) + viscous * largest(1 / state[:, 0])

    def _sound(self, primitive: Frames) -> Tensor:
        return (primitive[:, 3] / primitive[:, 0]).mul_(self._gamma).sqrt_()
