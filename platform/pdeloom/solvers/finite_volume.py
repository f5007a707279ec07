"""Second-order finite volumes for conservation laws: limited slopes, face fluxes and Heun steps."""

from abc import abstractmethod

import torch
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.solvers.equation import Frames, PerTrajectory, Scheme, largest
from pdeloom.solvers.runge_kutta import heun

# Of the Courant numbers summed over the axes: 0.4 per axis on a square 2D grid.
COURANT = 0.8


def pad(x: Tensor, dim: int, width: int, periodic: bool) -> Tensor:
    """Add ghost cells at both ends: from the other end, or else copies of the edge cell."""
    size = x.shape[dim]
    if periodic:
        return torch.cat([x.narrow(dim, size - width, width), x, x.narrow(dim, 0, width)], dim)
    return torch.cat([x.narrow(dim, 0, 1)] * width + [x] + [x.narrow(dim, -1, 1)] * width, dim)


def neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The lower and the upper element of each adjacent pair."""
    pairs = x.shape[dim] - 1
    return x.narrow(dim, 0, pairs), x.narrow(dim, 1, pairs)


def half_slopes(padded: Tensor, dim: int) -> Tensor:
    """From the centre to the upper face of each cell but the outermost two, MC-limited."""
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
    def __init__(self, grid: Grid, diffusivity: float = 0.0) -> None:
        self.spacing, self.periodic = grid.spacing, grid.periodic
        self._per_speed = sum(1 / h for h in grid.spacing) / COURANT
        self._per_diffusivity = sum(2 / h**2 for h in grid.spacing)
        self.diffusivity = diffusivity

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
        advective = largest(self.wave_speed(state)) * self._per_speed
        return advective + self.diffusivity * self._per_diffusivity

    def step(self, state: Frames, dt: Tensor) -> Frames:
        return heun(self._tendency, state, dt)

    def _tendency(self, q: Frames) -> Frames:
        primitive, total = self.primitive(q), torch.zeros_like(q)
        for axis, h in enumerate(self.spacing):
            flux = self.face_flux(*face_values(primitive, 2 + axis, self.periodic[axis]), axis)
            self.add_diffusion(flux, primitive, axis)
            total.sub_(flux.diff(dim=2 + axis), alpha=1 / h)
        return total
