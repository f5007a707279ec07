"""Pseudo-spectral schemes for u_t = Lu + N(u) on a periodic grid, with L real and diagonal."""

import math
from abc import abstractmethod
from functools import lru_cache

import torch
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.solvers.equation import Frames, Scheme


class Modes:
    """The half spectrum of real fields on a grid, with its constants in float64."""

    def __init__(self, grid: Grid, like: Tensor) -> None:
        self._shape, self._dims = grid.shape, tuple(range(-grid.ndim, 0))
        self._device, self._real = like.device, like.dtype
        *full, half = grid.shape
        numbers = [(torch.arange(n) + n // 2) % n - n // 2 for n in full]
        mesh = torch.meshgrid(*numbers, torch.arange(half // 2 + 1), indexing="ij")
        # Angular wavenumbers, one tensor per axis.
        self.k = [
            m.double() * (2 * math.pi / (high - low))
            for m, (low, high) in zip(mesh, grid.domain, strict=True)
        ]
        # The 2/3 rule: products of these modes alias only onto the others.
        inside = [3 * m.abs() < n for m, n in zip(mesh, grid.shape, strict=True)]
        self.kept = torch.stack(inside).all(0)

    def forward(self, u: Tensor) -> Tensor:
        return torch.fft.rfftn(u, dim=self._dims)

    def inverse(self, u_hat: Tensor) -> Tensor:
        return torch.fft.irfftn(u_hat, self._shape, self._dims)

    def constant(self, values: Tensor) -> Tensor:
        """Complex, in the solver's precision and on its device."""
        return values.to(self._device, self._real.to_complex())

    def paired(self, values: Tensor) -> Tensor:
        """Real values, once for the real part of each mode and once for the imaginary."""
        return torch.stack([values, values], -1).to(self._device, self._real)


class SpectralScheme(Scheme):
    """The state is the spectrum as real pairs, on which arithmetic is faster than on complex."""

    def __init__(self, modes: Modes) -> None:
        self.modes = modes

    @abstractmethod
    def nonlinear(self, u_hat: Tensor) -> Tensor:
        """N(u), from and to a complex spectrum."""

    def to_state(self, u: Frames) -> Tensor:
        return torch.view_as_real(self.modes.forward(u))

    def to_fields(self, state: Tensor) -> Frames:
        return self.modes.inverse(torch.view_as_complex(state))

    def _slope(self, state: Tensor) -> Tensor:
        return torch.view_as_real(self.nonlinear(torch.view_as_complex(state)))


class IntegratingFactorRK4(SpectralScheme):
    """Lawson's method, for a mild L. A new step size costs it one exponential."""

    def __init__(self, modes: Modes, linear: Tensor) -> None:
        super().__init__(modes)
        self._linear = modes.paired(linear)

    def step(self, state: Tensor, dt: Tensor) -> Tensor:
        # The floor keeps the most damped modes out of denormal numbers, which are slow.
        half = (self._linear * (dt / 2)).clamp_(min=-15).exp_()
        midway = half * state
        a = self._slope(state).mul_(half)
        b = self._slope(torch.addcmul(midway, a, dt / 2))
        c = self._slope(torch.addcmul(midway, b, dt / 2))
        d = self._slope(torch.addcmul(midway, c, dt).mul_(half))
        midway.addcmul_(a.add_(b.add_(c), alpha=2), dt / 6)
        return midway.mul_(half).addcmul_(d, dt / 6)


class ExponentialRK4(SpectralScheme):
    """Cox and Matthews' ETDRK4, for a stiff L. Its weights are dear: keep to a few step sizes."""

    def __init__(self, modes: Modes, linear: Tensor) -> None:
        super().__init__(modes)
        self._linear = linear
        self._weights = lru_cache(maxsize=32)(self._compute_weights)

    def step(self, state: Tensor, dt: Tensor) -> Tensor:
        sizes = [float(f"{size:.13g}") for size in dt.flatten().tolist()]
        if len(set(sizes)) == 1:
            weights = self._weights(sizes[0])
        else:
            weights = torch.stack([self._weights(size) for size in sizes], 1).unsqueeze(2)
        whole, half, reach, first, middle, last = weights
        midway = half * state
        at_start = self._slope(state)
        a = torch.addcmul(midway, reach, at_start)
        at_a = self._slope(a)
        at_b = self._slope(midway.addcmul_(reach, at_a))
        at_c = self._slope(a.mul_(half).addcmul_(reach, 2 * at_b - at_start))
        result = (whole * state).addcmul_(first, at_start).addcmul_(middle, at_a.add_(at_b))
        return result.addcmul_(last, at_c)

    def _compute_weights(self, dt: float) -> Tensor:
        # The formulas cancel near z = 0; their mean over a circle around z does not.
        angles = (torch.arange(16, dtype=torch.float64) + 0.5) * (math.pi / 16)
        centre = dt * self._linear
        z = centre[..., None] + torch.exp(1j * angles)
        integrals = [
            ((z / 2).exp() - 1) / z,
            (-4 - z + z.exp() * (4 - 3 * z + z**2)) / z**3,
            2 * (2 + z + z.exp() * (z - 2)) / z**3,
            (-4 - 3 * z - z**2 + z.exp() * (4 - z)) / z**3,
        ]
        decays = [(centre * share).clamp(min=-30).exp() for share in (1, 0.5)]
        return self.modes.paired(torch.stack(decays + [dt * f.mean(-1).real for f in integrals]))
