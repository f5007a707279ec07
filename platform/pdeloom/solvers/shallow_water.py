"""The shallow-water equations over a flat bottom, with outflow boundary conditions."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Field, Grid
from pdeloom.solvers.equation import CoefficientTensors, Equation, Frames, PerTrajectory, Scheme
from pdeloom.solvers.finite_volume import COURANT, HancockScheme

# Hancock's method is stable up to 1.
_COURANT = 0.9


class ShallowWater(Equation):
    """h_t + ∇·(h u) = 0 and (h u)_t + ∇·(h u⊗u) + ∇(gravity h²/2) = 0."""

    name = "shallow_water"
    # Nothing is conserved once a wave reaches the edge.
    fields = (
        Field(name="h", offset=(0.5, 0.5), bounds=(0, None)),
        Field(name="hu", offset=(0.5, 0.5), vector="momentum"),
        Field(name="hv", offset=(0.5, 0.5), vector="momentum"),
    )
    default_domain = ((-2.5, 2.5), (-2.5, 2.5))
    boundary = "open"

    gravity: PositiveFloat = 1.0
    """The gravitational acceleration."""

    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        return _Scheme(grid, self.coefficient("gravity", given).to(like))

    def check(self, u0: Frames) -> None:
        if (depth := u0[:, 0].min()) <= 0:
            raise UsageError(
                f"shallow_water: the depth falls to {depth:g}, and the scheme has no dry cells. "
                "Give the fields h, hu, hv in this order, with h above 0 everywhere."
            )


class _Scheme(HancockScheme):
    per_trajectory = ("_gravity", "_root")

    def __init__(self, grid: Grid, gravity: Tensor) -> None:
        super().__init__(grid)
        self._gravity, self._root = gravity, gravity.sqrt()

    def step_rate(self, state: Frames) -> PerTrajectory:
        return super().step_rate(state) * (COURANT / _COURANT)

    def primitive(self, q: Frames) -> Frames:
        return torch.cat([q[:, :1], q[:, 1:] / q[:, :1]], 1)

    def add_pressure_terms(
        self, minus_dwdt: Frames, w: Frames, along_x: Frames, along_y: Frames
    ) -> None:
        minus_dwdt[:, 0].addcmul_(w[:, 0], along_x[:, 1] + along_y[:, 2])
        minus_dwdt[:, 1:2].addcmul_(along_x[:, :1], self._gravity)
        minus_dwdt[:, 2:].addcmul_(along_y[:, :1], self._gravity)

    def face_flux(self, below: Frames, above: Frames, axis: int) -> Frames:
        # Rusanov's flux, split into a contribution from each side: q (u ± speed) / 2, plus
        # pressure.
        (h_below, u_below), (h_above, u_above) = (
            (side[:, :1], side[:, 1 + axis : 2 + axis]) for side in (below, above)
        )
        speed = torch.maximum(self._signal(h_below, u_below), self._signal(h_above, u_above))
        upward = (u_below + speed).mul_(h_below).mul_(0.5)
        downward = (u_above - speed).mul_(h_above).mul_(0.5)
        momentum = (below[:, 1:] * upward).addcmul_(above[:, 1:], downward)
        squares = (h_below * h_below).addcmul_(h_above, h_above)
        momentum[:, axis : axis + 1].addcmul_(squares, self._gravity, value=0.25)
        return torch.cat([upward + downward, momentum], 1)

    def wave_speed(self, q: Frames) -> Tensor:
        """The wave speed averaged over the axes, weighted by their parts of the Courant number."""
        hx, hy = self.spacing
        momentum = torch.lerp(q[:, 1:2].abs(), q[:, 2:].abs(), hx / (hx + hy))
        return self._signal(q[:, :1], momentum / q[:, :1])

    def _signal(self, depth: Tensor, velocity: Tensor) -> Tensor:
        return velocity.abs().addcmul_(depth.sqrt(), self._root)
