"""Everything about an emulator but its weights: the content of model.json."""

import math
from typing import Any

from pydantic import PositiveInt

from pdeloom.base.settings import Settings
from pdeloom.data.manifest import Statistics
from pdeloom.fields.description import Description
from pdeloom.models.registry import AnyArchitecture

FORMAT = "pdeloom-model"
VERSION = 1


class KnownSource(Settings):
    """A source that the emulator has weights and statistics for."""

    description: Description
    statistics: Statistics

    def scales(self) -> list[float]:
        """What each field is divided by. A vector's components share one, so it keeps its shape."""
        scales = []
        for index, field in enumerate(self.description.fields):
            members = self.description.components(field.vector) if field.vector else [index]
            spread = math.sqrt(sum(self.statistics.std[m] ** 2 for m in members) / len(members))
            size = max(abs(self.statistics.mean[m]) for m in members)
            # A constant field's spread is rounding error, which must not be magnified.
            scales.append(spread if spread > 1e-6 * size else size or 1.0)
        return scales


class Blueprint(Settings):
    format: str = FORMAT
    version: int = VERSION
    model: AnyArchitecture
    history: PositiveInt
    horizon: PositiveInt
    # In the order of the rows of the field tables. A fine-tuned model keeps its parent's.
    sources: tuple[KnownSource, ...]
    # The sources of the run that made this model.
    trained_on: tuple[str, ...]
    weights_sha256: str = ""
    # Where it came from and how it scored. Prediction does not depend on it.
    card: dict[str, Any] = {}  # noqa: RUF012

    def rows(self) -> dict[str, slice]:
        rows, start = {}, 0
        for source in self.sources:
            stop = start + len(source.description.fields)
            rows[source.description.name], start = slice(start, stop), stop
        return rows
