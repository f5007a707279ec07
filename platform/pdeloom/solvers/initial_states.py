"""Random initial conditions: float64 [field, x(, y)], drawn with NumPy, so alike on any device.

The same generator gives the same state on every grid, as far as the grid resolves it. A solve can
therefore be compared with a finer one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from pdeloom.base.settings import Settings
from pdeloom.fields.description import Grid
from pdeloom.fields.operators import curl
from pdeloom.solvers.compressible import Compressible
from pdeloom.solvers.equation import Equation


class InitialState(Settings, ABC):
    @abstractmethod
    def draw(self, random: Generator, equation: Equation, grid: Grid) -> np.ndarray: ...


class RandomField(InitialState):
    """The Gaussian random field of the FNO benchmark, drawn independently for each field."""

    tau: PositiveFloat = 7.0
    """The inverse correlation length: the covariance is proportional to (-Δ + tau²)^-alpha."""
    alpha: PositiveFloat = 2.5
    """The exponent of the covariance's spectral decay. Larger values give smoother fields."""

    def draw(self, random: Generator, equation: Equation, grid: Grid) -> np.ndarray:
        def amplitude(m: np.ndarray, n: np.ndarray) -> np.ndarray:
            decay = (4 * math.pi**2 * (m**2 + n**2) + self.tau**2) ** (-self.alpha / 2)
            return math.sqrt(2) * self.tau ** (self.alpha - 1) * decay

        pairs = zip(random.spawn(len(equation.fields)), equation.fields, strict=True)
        return np.stack([_gaussian(own, grid, field.offset, amplitude) for own, field in pairs])


class DamBreak(InitialState):
    """Still water of depth 1, with a deeper disc of random radius in the middle."""

    radius: tuple[PositiveFloat, PositiveFloat] = (0.3, 0.7)
    """The range [low, high] from which the disc's radius is drawn uniformly."""
    depth: PositiveFloat = 2.0
    """The depth of the water inside the disc."""

    @field_validator("radius")
    @classmethod
    def _check_order(cls, radius: tuple[float, float]) -> tuple[float, float]:
        if radius[0] >= radius[1]:
            raise ValueError(f"give [low, high] with low below high, not {list(radius)}.")
        return radius

    def draw(self, random: Generator, equation: Equation, grid: Grid) -> np.ndarray:
        x, y = (grid.positions(axis, 0.5) - sum(grid.domain[axis]) / 2 for axis in (0, 1))
        inside = random.uniform(*self.radius) - np.hypot.outer(x, y)
        # Cells on the rim are partly filled: a threshold would give many radii the same state.
        depth = 1 + (self.depth - 1) * np.clip(0.5 + inside / max(grid.spacing), 0, 1)
        return np.stack([depth, np.zeros_like(depth), np.zeros_like(depth)])


class SineWaves(InitialState):
    """A sum of long sine waves with random amplitudes and phases."""

    terms: PositiveInt = 5
    """The number of sine waves."""
    amplitude: NonNegativeFloat = 0.5
    """Each wave's amplitude is drawn uniformly between plus and minus this value."""
    highest_mode: PositiveInt = 2
    """The largest number of periods that a wave has across the domain."""

    def draw(self, random: Generator, equation: Equation, grid: Grid) -> np.ndarray:
        amplitudes = random.uniform(-self.amplitude, self.amplitude, (self.terms, 1))
        phases = random.uniform(0, 2 * math.pi, (self.terms, 1))
        modes = random.integers(1, self.highest_mode, (self.terms, 1), endpoint=True)
        angles = 2 * math.pi * modes * (np.arange(grid.points) + 0.5) / grid.points + phases
        return (amplitudes * np.sin(angles)).sum(0, keepdims=True)


class FilteredNoise(InitialState):
    """A divergence-free, zero-mean staggered velocity with a log-normal spectrum."""

    peak_wavenumber: PositiveFloat = 4.0
    """The angular wavenumber at which the energy spectrum peaks."""
    max_speed: PositiveFloat = 4.2
    """The velocity is scaled to have this maximum speed."""

    def draw(self, random: Generator, equation: Equation, grid: Grid) -> np.ndarray:
        width, height = (high - low for low, high in grid.domain)

        # The curl of this potential is distributed as filtered noise is after its projection.
        def amplitude(m: np.ndarray, n: np.ndarray) -> np.ndarray:
            k = 2 * math.pi * np.hypot(m / width, n / height)
            return np.exp(-((np.log(k / self.peak_wavenumber) - 0.25) ** 2) / 0.5) / k**3

        potential = torch.from_numpy(_gaussian(random, grid, (1, 1), amplitude))
        velocity = curl(potential[None], grid.spacing).numpy()
        return velocity * (self.max_speed / np.hypot(*velocity).max())


class RandomGasFlow(InitialState):
    """Uniform density and pressure, and a large-scale divergence-free velocity of mean speed 1."""

    mach: PositiveFloat = 0.4
    """The Mach number at the mean speed, which sets the pressure."""
    highest_mode: PositiveInt = 4
    """The largest number of periods that a wave has across the domain, along each axis."""

    def draw(self, random: Generator, equation: Equation, grid: Grid) -> np.ndarray:
        assert isinstance(equation, Compressible)
        numbers = np.array([m for m in range(-self.highest_mode, self.highest_mode + 1) if m])
        lengths = np.diff(grid.domain).reshape(2, 1, 1)
        k = np.stack(np.meshgrid(numbers, numbers, indexing="ij")) / lengths
        size = np.hypot(*k)
        waves = np.exp(2j * math.pi * random.random(k.shape)) / np.sqrt(size)
        waves -= k * (k * waves).sum(0) / size**2
        x, y = (
            np.exp(2j * math.pi * np.outer(numbers, np.arange(n) + 0.5) / n) for n in grid.shape
        )
        velocity = np.einsum("cnx,ny->cxy", np.einsum("cmn,mx->cnx", waves, x), y).imag
        velocity /= np.hypot(*velocity).mean()
        pressure = 1 / (equation.gamma * self.mach**2)
        energy = pressure / (equation.gamma - 1) + (velocity**2).sum(0) / 2
        return np.stack([np.ones(grid.shape), *velocity, energy])


def _gaussian(
    random: Generator,
    grid: Grid,
    offset: tuple[float, ...],
    amplitude: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """The real part of Σ amplitude(m, n) (ξ + iη) exp(2πi (m, n)·s), s in the unit square."""
    nx, ny = grid.shape
    m, n = _modes_by_ring((max(nx, ny) - 1) // 2)
    noise = random.standard_normal(2 * len(m)).view(np.complex128)
    resolved = (2 * np.abs(m) < nx) & (2 * np.abs(n) < ny)
    m, n = m[resolved], n[resolved]
    shift = np.exp(2j * math.pi * (m * offset[0] / nx + n * offset[1] / ny))
    spectrum = np.zeros(grid.shape, np.complex128)
    spectrum[m, n] = amplitude(m, n) * noise[resolved] * shift
    return np.fft.ifft2(spectrum, norm="forward").real


@lru_cache(maxsize=4)
def _modes_by_ring(highest: int) -> tuple[np.ndarray, np.ndarray]:
    """All non-zero wavevectors, lowest first, so that a finer grid only appends to the draw."""
    m, n = np.mgrid[-highest : highest + 1, -highest : highest + 1].reshape(2, -1)
    order = np.argsort(np.maximum(np.abs(m), np.abs(n)), kind="stable")[1:]
    return m[order], n[order]
