"""Random initial conditions of several kinds, for the `terms_*` equations."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.random import Generator
from pydantic import BeforeValidator, Field, model_validator

from pdeloom.fields.description import Grid
from pdeloom.solvers.equation import Equation
from pdeloom.solvers.initial_states import InitialState
from pdeloom.solvers.terms import Terms

Kind = Literal["field", "waves", "bumps", "fronts"]


def _as_range(given: Any) -> Any:
    return (given, given) if isinstance(given, int | float) else given


Span = Annotated[tuple[float, float], BeforeValidator(_as_range)]
PerField = Span | dict[Literal["u", "v", "w"], Span]

_MODES, _AMPLITUDE, _LEVEL = 24, (0.5, 1.0), (0.0, 0.0)


class Shapes(InitialState):
    """For each field, a random shape that satisfies the boundary conditions.

    A range is [low, high], or one number for a fixed value.
    """

    kinds: Annotated[tuple[Kind, ...], Field(min_length=1)] = ("field", "waves", "bumps", "fronts")
    """The shapes to choose from: a random field, a few waves, isolated bumps or sharp fronts."""
    wavelength: Span | None = None
    """The range of wavelengths, in units of `length`. Default: a quarter of the domain to all."""
    amplitude: PerField = _AMPLITUDE
    """The range of amplitudes, or a mapping from field names to ranges."""
    level: PerField = _LEVEL
    """The range of the constant added to a field, or one range by field. Unused by `walls: zero`.
    """

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.wavelength and min(self.wavelength) <= 0:
            raise ValueError(f"a wavelength is above 0, not {min(self.wavelength):g}.")
        return self

    def draw(self, random: Generator, equation: Equation, grid: Grid) -> np.ndarray:
        assert isinstance(equation, Terms)
        side = max(high - low for low, high in grid.domain)
        span = (
            np.multiply(self.wavelength, equation.length) if self.wavelength else (side / 4, side)
        )
        wavelength, states = math.exp(random.uniform(*sorted(np.log(span)))), []
        for field in equation.fields:
            kind = self.kinds[random.integers(len(self.kinds))]
            count = int(random.integers(1, 4)) if kind == "waves" else _MODES
            # Fronts and bumps have finer detail than the field that they are made from.
            longer = 2.5 if kind in ("fronts", "bumps") else 1
            shape = _waves(random, count, longer * wavelength, grid, equation.walls)
            if kind == "fronts":
                shape = np.tanh(random.uniform(1, 4) * shape)
            elif kind == "bumps":
                shape = random.choice([-2, 2]) * ((1 + np.exp(-1.5 * shape)) ** -6 - 2**-6)
            amplitude = _drawn(random, self.amplitude, field.name, _AMPLITUDE)
            level = _drawn(random, self.level, field.name, _LEVEL)
            states.append(amplitude * shape + level * (equation.walls != "zero"))
        return np.stack(states)


def _drawn(random: Generator, given: PerField, field: str, usual: Span) -> float:
    span = given.get(field, usual) if isinstance(given, dict) else given  # type: ignore[call-overload]
    return random.uniform(min(span), max(span))


def _waves(random: Generator, count: int, wavelength: float, grid: Grid, walls: str) -> np.ndarray:
    """A sum of the domain's own modes around a wavelength, of RMS about 1 on any grid."""
    direction = random.standard_normal((grid.ndim, count))
    sizes = random.uniform(0.2, 1.5, count)
    periods = np.diff(grid.domain) * (1 if walls == "none" else 2)
    numbers = np.rint(direction / np.linalg.norm(direction, axis=0) * sizes * periods / wavelength)
    idle = (
        (numbers == 0)
        if walls == "zero"
        else ~numbers.any(0) & (abs(direction) == abs(direction).max(0))
    )
    numbers = np.where(idle, np.sign(direction), numbers)
    weights = random.standard_normal(2 * count).view(complex) * sizes ** -random.uniform(0, 1)
    factors = []
    for along, points in zip(numbers, grid.shape, strict=True):
        angles = np.pi * np.outer(along, np.arange(points) + 0.5) / points
        wave = np.exp((2j if walls == "none" else 1j) * angles)
        factors.append({"none": wave, "no_flux": wave.real, "zero": wave.imag}[walls])
    summed = weights
    for factor in factors[:-1]:
        summed = summed[..., None, :] * factor.T
    summed = summed @ factors[-1]
    return (
        summed.real
        * (1 if walls == "none" else 2) ** (grid.ndim / 2)
        * 1.4
        / np.linalg.norm(weights)
    )
