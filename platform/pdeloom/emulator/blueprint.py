"""Everything about an emulator but its weights: the content of model.json."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from pdeloom.base.settings import Settings
from pdeloom.data import version_1
from pdeloom.data.manifest import InputStatistics, Statistics
from pdeloom.emulator.bands import Bands
from pdeloom.emulator.card import Card
from pdeloom.fields.coarsening import is_staggered
from pdeloom.fields.description import POSITIONS, Description
from pdeloom.fields.operators import without_divergence
from pdeloom.models.registry import AnyArchitecture

FORMAT = "pdeloom-model"
VERSION = 2
# A total that moves by more than this share of the field's spread is not conserved.
_DRIFT = 1e-3


class Scaling(Settings):
    """An input, or its logarithm, is normalised as (value - centre) / scale."""

    centre: float
    scale: PositiveFloat
    logarithmic: bool = False

    def restored(self, normalised: torch.Tensor) -> torch.Tensor:
        values = normalised.double() * self.scale + self.centre
        return values.exp() if self.logarithmic else values

    @classmethod
    def of(cls, seen: InputStatistics) -> Self:
        """By the logarithm, for values that span a decade and are at least as even in it."""
        low, high = seen.minimum, seen.maximum
        if seen.logarithm and high >= 10 * low * (1 - 1e-6):
            centre, scale = seen.logarithm
            lopsided = abs((centre - math.log(low)) / math.log(high / low) - 0.5)
            if lopsided <= abs((seen.mean - low) / (high - low) - 0.5) + 1e-6:
                return cls(centre=centre, scale=scale, logarithmic=True)
        return cls(centre=seen.mean, scale=seen.std if high > low else abs(seen.mean) or 1.0)


class Promises(Settings):
    """What the stepper holds a source's fields to, by their positions."""

    conserved: tuple[int, ...] = ()
    bounds: dict[int, tuple[float | None, float | None]] = {}  # noqa: RUF012
    # The components of each vector that has no divergence.
    solenoidal: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, source: Description, seen: Statistics, frame: np.ndarray) -> Self:
        """Those of the description that the train split keeps too, and a frame of it."""
        drifts = seen.drift or [0.0] * len(source.fields)
        conserved, bounds = [], {}
        for index, field in enumerate(source.fields):
            # On an uneven grid, the mean of the values is not the total.
            if field.conserved and drifts[index] <= _DRIFT and source.grid.is_even:
                conserved.append(index)
            (low, high), slack = field.bounds, 1e-6 * (seen.maximum[index] - seen.minimum[index])
            low = None if low is None or seen.minimum[index] < low - slack else low
            high = None if high is None or seen.maximum[index] > high + slack else high
            if (low, high) != (None, None):
                bounds[index] = (low, high)
        vectors = [v for v in source.divergence_free if _is_solenoidal(source, v, frame)]
        solenoidal = tuple(tuple(source.components(vector)) for vector in vectors)
        return cls(conserved=tuple(conserved), bounds=bounds, solenoidal=solenoidal)

    def limits(self, fields: int) -> np.ndarray:
        """The lower and upper bounds as [2, field], infinite where there is none."""
        ends = np.array([self.bounds.get(index, (None, None)) for index in range(fields)], float).T
        return np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)

    def spelled(self, source: Description) -> list[str]:
        found = [f"the total of {source.field_names[index]}" for index in self.conserved]
        for index, ends in self.bounds.items():
            found += source.fields[index].spelled_bounds(*ends)
        return found + [f"no divergence of {source.fields[c[0]].vector}" for c in self.solenoidal]


def _is_solenoidal(source: Description, vector: str, frame: np.ndarray) -> bool:
    """By the differences that the stepper takes, which another solver's need not be."""
    grid = source.grid
    if (
        source.masked
        or not grid.is_even
        or not (all(grid.periodic) and is_staggered(source, vector))
    ):
        return False
    values = torch.tensor(frame[source.components(vector)])
    return bool((without_divergence(values, grid.spacing) - values).norm() <= 1e-5 * values.norm())


class KnownSource(Settings):
    """A source that the emulator has weights and statistics for."""

    description: Description
    statistics: Statistics
    # What each field is divided by, once its mean is taken off.
    scales: tuple[PositiveFloat, ...]
    scalings: dict[str, Scaling] = {}  # noqa: RUF012
    # The mask that all its trajectories had, which a history without NaN is given.
    mask: str | None = None
    promises: Promises = Promises()
    # The mesh that all its trajectories had, which a history without one is given.
    geometry: str | None = None

    @classmethod
    def of(cls, description: Description, statistics: Statistics, mask: str | None = None) -> Self:
        return cls(
            description=description,
            statistics=statistics,
            scales=tuple(statistics.scales(description)),
            scalings={
                # Positions are not read by their logarithm, wherever the points crowd.
                name: Scaling.of(seen.replace(logarithm=None) if name in POSITIONS else seen)
                for name, seen in statistics.inputs.items()
            },
            mask=mask,
        )


class Blueprint(Settings):
    format: str = FORMAT
    version: int = VERSION
    model: AnyArchitecture
    history: PositiveInt
    horizon: PositiveInt
    # The first frame of a trajectory that evaluation predicts.
    scored_from: PositiveInt
    # In the order of the rows of the field tables. A fine-tuned model keeps its parent's.
    sources: tuple[KnownSource, ...]
    # The sources of the run that made this model.
    trained_on: tuple[str, ...]
    weights_sha256: str = ""
    # By source. They belong to these weights.
    bands: dict[str, Bands] = {}  # noqa: RUF012
    # Where it came from and how it scored. Prediction does not depend on it.
    card: Card = Card()

    @classmethod
    def read(cls, content: dict[str, Any], file: object) -> Self:
        """From a model.json of any version."""
        return cls.parse(version_1.blueprint(content, file), str(file))

    def kept(self, known: KnownSource) -> list[str]:
        """What holds for every prediction of a source, by the architecture or by the stepper."""
        own = self.model.guarantee(known.description)
        return [*([own] if own else []), *known.promises.spelled(known.description)]

    def rows(self) -> dict[str, slice]:
        return self._by_source(len(known.description.fields) for known in self.sources)

    def input_rows(self) -> dict[str, slice]:
        return self._by_source(len(known.description.channels) for known in self.sources)

    def _by_source(self, counts: Iterable[int]) -> dict[str, slice]:
        ranges = zip(self.sources, pairwise(accumulate(counts, initial=0)), strict=True)
        return {known.description.name: slice(*ends) for known, ends in ranges}
