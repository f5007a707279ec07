"""What a source of data is: its grid, its fields and the physics behind them."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, StringConstraints, model_validator

from pdeloom.base.settings import Settings

Boundary = Literal["periodic", "wall", "open", "unknown"]
Name = Annotated[str, StringConstraints(min_length=1, max_length=200)]


class Grid(Settings):
    """A 1D or 2D grid. Every tuple has one entry per axis, x first."""

    shape: tuple[PositiveInt, ...]
    domain: tuple[tuple[float, float], ...]
    boundary: tuple[Boundary, ...]
    # Positions along each unevenly spaced axis, and None for each even one.
    coordinates: tuple[tuple[float, ...] | None, ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ndim not in (1, 2):
            raise ValueError(f"a grid has 1 or 2 axes, not {self.ndim}.")
        if len(self.domain) != self.ndim or len(self.boundary) != self.ndim:
            raise ValueError(f"domain and boundary need an entry for each of {self.ndim} axes.")
        if any(low >= high for low, high in self.domain):
            raise ValueError(f"each axis of the domain is [low, high], not {self.domain}.")
        if self.coordinates is not None and not all(
            axis is None or len(axis) == size
            for axis, size in zip(self.coordinates, self.shape, strict=True)
        ):
            raise ValueError(f"the coordinates do not match the shape {self.shape}.")
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def points(self) -> int:
        return math.prod(self.shape)

    @property
    def periodic(self) -> tuple[bool, ...]:
        return tuple(boundary == "periodic" for boundary in self.boundary)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(
            (high - low) / size for (low, high), size in zip(self.domain, self.shape, strict=True)
        )

    def positions(self, axis: int, offset: float) -> np.ndarray:
        """Where the elements of an axis lie: low + (i + offset) * spacing, if it is even."""
        if self.coordinates is not None and self.coordinates[axis] is not None:
            return np.array(self.coordinates[axis])
        return self.domain[axis][0] + (np.arange(self.shape[axis]) + offset) * self.spacing[axis]


class Field(Settings):
    """One scalar on the grid."""

    name: Name
    # In cells, per axis: 0.5 is a cell's centre, 1 its upper face and 0 its lower one.
    offset: tuple[float, ...]
    # Fields that name the same vector are its components, in the order of the axes.
    vector: str | None = None
    # The field's total over the domain does not change with time.
    conserved: bool = False


class Description(Settings):
    """A source without its numbers. Models receive it as their context."""

    name: Name
    grid: Grid
    fields: tuple[Field, ...]
    dt: PositiveFloat
    start_time: float = 0.0
    equation: str | None = None
    coefficients: dict[str, float] = {}  # noqa: RUF012
    # Names of the vectors whose discrete divergence is zero.
    divergence_free: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.fields or len(set(self.field_names)) != len(self.fields):
            raise ValueError(f"fields need distinct names, not {list(self.field_names)}.")
        if any(len(field.offset) != self.grid.ndim for field in self.fields):
            raise ValueError(f"each field needs an offset for each of {self.grid.ndim} axes.")
        for vector in self.divergence_free:
            if len(self.components(vector)) != self.grid.ndim:
                raise ValueError(f"divergence-free '{vector}' needs one component per axis.")
        return self

    @property
    def field_names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """[field, x(, y)]"""
        return (len(self.fields), *self.grid.shape)

    def components(self, vector: str) -> list[int]:
        """The positions, among the fields, of a vector's components."""
        return [index for index, field in enumerate(self.fields) if field.vector == vector]
