"""Second-order finite volumes for conservation laws: limited slopes, face fluxes and time steps."""

from abc import abstractmethod

import torch
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.solvers.equation import Frames, PerTrajectory, Scheme, largest
from pdeloom.solvers.runge_kutta import heun

# The limit on the Courant numbers summed over the axes: 0.4 per axis on a square 2D grid.
COURANT = 0.8


def pad(x: Tensor, dim: int, width: int, periodic: bool) -> Tensor:
    """Add ghost cells at both boundaries: periodic, or else copies of the edge cell."""
    size = x.shape[dim]
    if periodic:
        return torch.cat([x.narrow(dim, size - width, width), x, x.narrow(dim, 0, width)], dim)
    return torch.cat([x.narrow(dim, 0, 1)] * width + [x] + [x.narrow(dim, -1, 1)] * width, dim)


def neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The lower and the upper element of each adjacent pair."""
    pairs = x.shape[dim] - 1
    return x.narrow(dim, 0, pairs), x.narrow(dim, 1, pairs)


def half_slopes(padded: Tensor, dim: int) -> Tensor:
    """MC-limited change from centre to upper face, for every cell but the outermost two."""
    behind, ahead = neighbours(padded.diff(dim=dim), dim)
    floor = torch.maximum(behind, ahead).clamp_(max=0)
    ceiling = torch.minimum(behind, ahead).clamp_(min=0)
    return (behind + ahead).mul_(0.25).clamp_(floor, ceiling)


def face_values(x: Tensor, dim: int, periodic: bool) -> tuple[Tensor, Tensor]:
    """The values just below and just above each of the n + 1 faces."""
    padded = pad(x, dim, 2, periodic)
    lower, upper = neighbours(padded.narrow(dim, 1, x.shape[dim] + 2), dim)
    rise, fall = neighbours(half_slopes(padded, dim), dim)
    return lower + rise, upper - fall


class FiniteVolumeScheme(Scheme):
    def __init__(self, grid: Grid) -> None:
        self.spacing, self.periodic = grid.spacing, grid.periodic
        self._per_speed = sum(1 / h for h in grid.spacing) / COURANT
        self.per_diffusivity = sum(2 / h**2 for h in grid.spacing)

    def primitive(self, q: Frames) -> Frames:
        """The variables to reconstruct: limiting those that must stay positive keeps them so."""
        return q

    @abstractmethod
    def face_flux(self, below: Frames, above: Frames, axis: int) -> Frames:
        """The flux between two primitive states."""

    @abstractmethod
    def wave_speed(self, q: Frames) -> Tensor:
        """The fastest signal along any axis, in each cell."""

    def add_diffusion(self, flux: Frames, primitive: Frames, axis: int) -> None:
        """Add the diffusive flux through the n + 1 faces along an axis, if there is one."""

    def step_rate(self, state: Frames) -> PerTrajectory:
        return largest(self.wave_speed(state)) * self._per_speed

    def step(self, state: Frames, dt: Tensor) -> Frames:
        return heun(self._tendency, state, dt)

    def _tendency(self, q: Frames) -> Frames:
        primitive, total = self.primitive(q), torch.zeros_like(q)
        for axis, h in enumerate(self.spacing):
            flux = self.face_flux(*face_values(primitive, 2 + axis, self.periodic[axis]), axis)
            self.add_diffusion(flux, primitive, axis)
            total.sub_(flux.diff(dim=2 + axis), alpha=1 / h)
        return total


class HancockScheme(FiniteVolumeScheme):
    """For a fluid whose primitive variables are a density, the velocity and perhaps more.

    Hancock's method needs half the fluxes of Heun's, and smears fronts less.
    """

    # Indices of the primitive variables that must stay positive.
    positive: tuple[int, ...] = (0,)

    @abstractmethod
    def add_pressure_terms(
        self, minus_dwdt: Frames, w: Frames, along_x: Frames, along_y: Frames
    ) -> None:
        """Add the pressure terms to -dw/dt, which already holds advection, from `w`'s slopes."""

    def step(self, state: Frames, dt: Tensor) -> Frames:
        w, (hx, hy) = self.primitive(state), self.spacing
        slopes = [half_slopes(pad(w, 2 + a, 1, self.periodic[a]), 2 + a) for a in range(2)]
        # Predictor: advance each cell by half a step from its own slopes, then compute the fluxes.
        along_x, along_y = slopes[0], slopes[1] if hx == hy else slopes[1] * (hx / hy)
        minus_dwdt = (along_x * w[:, 1:2]).addcmul_(along_y, w[:, 2:3])
        self.add_pressure_terms(minus_dwdt, w, along_x, along_y)
        floors = [0.01 * w[:, index] for index in self.positive]
        w, result = torch.addcmul(w, minus_dwdt, dt, value=-1 / hx), state
        for axis, (slope, h) in enumerate(zip(slopes, self.spacing, strict=True)):
            dim, upper, lower = 2 + axis, w + slope, w - slope
            # At the foot of a tall front, half a step can overshoot zero.
            for index, floor in zip(self.positive, floors, strict=True):
                upper[:, index].clamp_(min=floor)
                lower[:, index].clamp_(min=floor)
            first, last = lower.narrow(dim, 0, 1), upper.narrow(dim, -1, 1)
            before, after = (last, first) if self.periodic[axis] else (first, last)
            below, above = torch.cat([before, upper], dim), torch.cat([lower, after], dim)
            outflow = self.face_flux(below, above, axis).diff(dim=dim)
            result = torch.addcmul(result, outflow, dt, value=-1 / h)
        return result
