"""Pseudo-spectral schemes for u_t = Lu + N(u) on a periodic grid, with L diagonal."""

import math
from abc import abstractmethod
from typing import ClassVar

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

    def summed(self, amplitudes: Tensor) -> Tensor:
        """The inverse transform without the division by the number of points."""
        return torch.fft.irfftn(amplitudes, self._shape, self._dims, "forward")

    def constant(self, values: Tensor) -> Tensor:
        """Complex, in the solver's precision and on its device."""
        return values.to(self._device, self._real.to_complex())

    def paired(self, values: Tensor) -> Tensor:
        """Real values repeated on a last axis of 2, to multiply a spectrum stored as real pairs."""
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
    """Lawson's method, for a real, non-stiff L. A new step size costs one exponential."""

    per_trajectory: ClassVar[tuple[str, ...]] = ("_linear",)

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
        total = torch.addcmul(midway, (b + c).add_(a, alpha=0.5), dt / 3)
        return total.mul_(half).addcmul_(d, dt / 6)


class ExponentialRK4(SpectralScheme):
    """Cox and Matthews' ETDRK4, for a stiff L. Each new step size needs costly new weights."""

    per_trajectory: ClassVar[tuple[str, ...]] = ("_linear", "_dt", "_weights")

    def __init__(self, modes: Modes, linear: Tensor, like: Tensor) -> None:
        super().__init__(modes)
        self._linear = linear.to(like.device)
        self._dt = self._weights = self._last_dt = like.new_zeros(0)

    def step(self, state: Tensor, dt: Tensor) -> Tensor:
        # Compared by identity: fixed substeps pass one tensor, and an export cannot compare values.
        if dt is not self._last_dt:
            self._last_dt, self._weights = dt, self._weights_for(dt.flatten())
        whole, half, reach, first, middle, last = self._weights.unbind(1)
        midway, at_start = _times(half, state), self._slope(state)
        a = _plus(midway, reach, at_start)
        at_a = self._slope(a)
        at_b = self._slope(_plus(midway, reach, at_a))
        at_c = self._slope(_plus(_times(half, a), reach, at_b.mul(2).sub_(at_start)))
        result = _plus(_plus(_times(whole, state), first, at_start), middle, at_a + at_b)
        return _plus(result, last, at_c)

    def _weights_for(self, dt: Tensor) -> Tensor:
        """The ETDRK4 weights, recomputed only for trajectories whose step size has changed."""
        shared = len(self._linear) == 1 and (len(dt) == 1 or bool((dt == dt[0]).all()))
        dt = dt[:1] if shared else dt.expand(max(len(dt), len(self._linear)))
        linear = self._linear.expand(len(dt), *self._linear.shape[1:])
        if dt.shape != self._dt.shape:
            self._dt, self._weights = dt, self._compute_weights(linear, dt)
        elif (new := (dt - self._dt).abs() > 8 * torch.finfo(dt.dtype).eps * dt).any():
            self._dt = torch.where(new, dt, self._dt)
            self._weights = self._weights.index_put(
                (new,), self._compute_weights(linear[new], dt[new])
            )
        return self._weights

    def _compute_weights(self, linear: Tensor, dt: Tensor) -> Tensor:
        weights = _exponential_weights(linear.to(torch.complex128), dt)
        return (
            self.modes.constant(weights) if linear.is_complex() else self.modes.paired(weights.real)
        )


def _times(weight: Tensor, pairs: Tensor) -> Tensor:
    if weight.is_complex():
        return torch.view_as_real(weight * torch.view_as_complex(pairs))
    return weight * pairs


def _plus(total: Tensor, weight: Tensor, pairs: Tensor) -> Tensor:
    if weight.is_complex():
        return _times(weight, pairs).add_(total)
    return torch.addcmul(total, weight, pairs)


def _exponential_weights(linear: Tensor, dt: Tensor) -> Tensor:
    """ETDRK4 weights [batch, 6, field, ...]. Near 0, a Taylor series avoids cancellation."""
    dt = dt.double().view(-1, *[1] * (linear.ndim - 1))
    z = dt * linear
    # The floor keeps the most damped modes out of denormal numbers, which are slow.
    half = torch.polar((z.real / 2).clamp(min=-15).exp(), z.imag / 2)
    whole, small = half * half, z.abs() < 0.02
    inverse = torch.where(small, 1, z).reciprocal()
    third = (((whole - 1) * inverse - 1) * inverse - 0.5) * inverse
    third = torch.where(small, 1 / 6 + z * (1 / 24 + z * (1 / 120 + z / 720)), third)
    second = 0.5 + z * third
    first = 1 + z * second
    reach = torch.where(small, first / (half + 1), (half - 1) * inverse)
    rest = reach, first - 3 * second + 4 * third, 2 * second - 4 * third, 4 * third - second
    return torch.stack([whole, half, *(dt * weight for weight in rest)], 1)
