"""The shallow-water equations over a flat bottom, with edges that let waves out."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Field, Grid
from pdeloom.solvers.equation import Equation, Frames, Scheme
from pdeloom.solvers.finite_volume import HancockScheme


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

    def discretise(self, grid: Grid, like: Tensor) -> Scheme:
        return _Scheme(grid, self.gravity)

    def check(self, u0: Frames) -> None:
        if (depth := u0[:, 0].min()) <= 0:
            raise UsageError(
                f"shallow_water: the depth falls to {depth:g}, and the scheme has no dry cells. "
                "Give the fields h, hu, hv in this order, with h above 0 everywhere."
            )


class _Scheme(HancockScheme):
    def __init__(self, grid: Grid, gravity: float) -> None:
        super().__init__(grid)
        self._gravity = gravity

    def primitive(self, q: Frames) -> Frames:
        return torch.cat([q[:, :1], q[:, 1:] / q[:, :1]], 1)

    def add_pressure_terms(self, fall: Frames, w: Frames, along_x: Frames, along_y: Frames) -> None:
        fall[:, 0].addcmul_(w[:, 0], along_x[:, 1] + along_y[:, 2])
        fall[:, 1].add_(along_x[:, 0], alpha=self._gravity)
        fall[:, 2].add_(along_y[:, 0], alpha=self._gravity)

    def face_flux(self, below: Frames, above: Frames, axis: int) -> Frames:
        # Rusanov's flux, as the sum of what each side sends: q (u ± speed) / 2, and its pressure.
        (h_below, u_below), (h_above, u_above) = (
            (side[:, :1], side[:, 1 + axis : 2 + axis]) for side in (below, above)
        )
        speed = torch.maximum(self._signal(h_below, u_below), self._signal(h_above, u_above))
        upward = (u_below + speed).mul_(h_below).mul_(0.5)
        downward = (u_above - speed).mul_(h_above).mul_(0.5)
        momentum = (below[:, 1:] * upward).addcmul_(above[:, 1:], downward)
        squares = (h_below * h_below).addcmul_(h_above, h_above)
        momentum[:, axis : axis + 1].add_(squares, alpha=self._gravity / 4)
        return torch.cat([upward.add_(downward), momentum], 1)

    def wave_speed(self, q: Frames) -> Tensor:
        return self._signal(q[:, 0], torch.maximum(q[:, 1].abs(), q[:, 2].abs()).div_(q[:, 0]))

    def _signal(self, depth: Tensor, velocity: Tensor) -> Tensor:
        return velocity.abs().add_(depth.sqrt(), alpha=self._gravity**0.5)
