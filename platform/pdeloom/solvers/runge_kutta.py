"""Explicit Runge-Kutta steps of du/dt = tendency(u). A tendency returns a new tensor."""

from collections.abc import Callable

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]


def heun(tendency: Operator, u: Tensor, dt: Tensor) -> Tensor:
    """Second order, and a mean of Euler steps, so it keeps the bounds that they keep."""
    first = tendency(u)
    both = tendency(torch.addcmul(u, first, dt)).add_(first)
    return torch.addcmul(u, both, dt / 2)


def projected_rk4(tendency: Operator, project: Operator, u: Tensor, dt: Tensor) -> Tensor:
    """The classical method. Projecting states, not tendencies, lets no rounding error build up."""
    total = slope = tendency(u)
    for reach, weight in ((0.5, 2), (0.5, 2), (1.0, 1)):
        slope = tendency(project(torch.addcmul(u, slope, dt * reach)))
        total = torch.add(total, slope, alpha=weight)
    return project(torch.addcmul(u, total, dt / 6))
