"""FitzHugh-Nagumo reaction-diffusion with no-flux boundary conditions."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from pdeloom.fields.description import Field, Grid
from pdeloom.solvers.equation import (
    CoefficientTensors,
    Equation,
    Frames,
    PerTrajectory,
    Scheme,
    largest,
)
from pdeloom.solvers.finite_volume import pad
from pdeloom.solvers.runge_kutta import heun

_LONGEST_STEP = 0.025


class ReactionDiffusion(Equation):
    """u_t = u - u³ - k - v + D1 Δu and v_t = u - v + D2 Δv."""

    name = "reaction_diffusion"
    fields = (Field(name="u", offset=(0.5, 0.5)), Field(name="v", offset=(0.5, 0.5)))
    default_domain = ((-1, 1), (-1, 1))
    boundary = "wall"

    D1: NonNegativeFloat = 1e-3
    """The diffusivity of the activator u."""
    D2: NonNegativeFloat = 5e-3
    """The diffusivity of the inhibitor v."""
    k: float = 5e-3
    """The constant in the reaction of u."""

    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        *both, k = (self.coefficient(name, given).to(like) for name in ("D1", "D2", "k"))
        return _Scheme(torch.cat(torch.broadcast_tensors(*both), 1), k[:, 0], grid)


class _Scheme(Scheme):
    per_trajectory = ("_diffusivity", "_k", "_diffusive")

    def __init__(self, diffusivity: Tensor, k: Tensor, grid: Grid) -> None:
        self._diffusivity, self._k, self._spacing = diffusivity, k, grid.spacing
        # Heun is stable from half this rate, but there the finest pattern would never decay.
        self._diffusive = 3 * largest(diffusivity) * sum(h**-2 for h in grid.spacing)

    def step_rate(self, state: Frames) -> PerTrajectory:
        # Large values stiffen the cubic term.
        reactive = 6 * largest(state.abs()) ** 2
        return (reactive + self._diffusive).clamp(min=1 / _LONGEST_STEP)

    def step(self, state: Frames, dt: Tensor) -> Frames:
        return heun(self._tendency, state, dt)

    def _tendency(self, state: Frames) -> Frames:
        u, v = state.unbind(1)
        shared = u - v
        total = torch.stack([torch.addcmul(shared, u * u, u, value=-1).sub_(self._k), shared], 1)
        for dim, h in enumerate(self._spacing, 2):
            bend = pad(state, dim, 1, periodic=False).diff(n=2, dim=dim)
            total.addcmul_(bend, self._diffusivity, value=h**-2)
        return total
