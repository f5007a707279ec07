"""Explicit Runge-Kutta steps of du/dt = tendency(u). A tendency returns a new tensor."""

from collections.abc import Callable

import torch
from torch import Tensor

Operator = Callable[[Tensor], Tensor]


def heun(tendency: Operator, u: Tensor, dt: Tensor) -> Tensor:
    """Heun's method (SSP-RK2), which preserves any bounds that forward Euler preserves."""
    first = tendency(u)
    both = tendency(torch.addcmul(u, first, dt)).add_(first)
    return torch.addcmul(u, both, dt / 2)


def projected_rk4(tendency: Operator, project: Operator, u: Tensor, dt: Tensor) -> Tensor:
    """Classical RK4. Projecting states, not tendencies, stops rounding from building up."""
    total = slope = tendency(u)
    for reach, weight in ((0.5, 2), (0.5, 2), (1.0, 1)):
        slope = tendency(project(torch.addcmul(u, slope, dt * reach)))
        total = torch.add(total, slope, alpha=weight)
    return project(torch.addcmul(u, total, dt / 6))
