"""Data that a model has never seen, for a model whose weights serve any source."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import Clip, Statistics
from pdeloom.data.statistics import combine, summarise
from pdeloom.emulator.blueprint import KnownSource
from pdeloom.fields.description import Boundary, Description, Field, Grid
from pdeloom.models.in_context.own import MAX_FIELDS

# Across the ends of a periodic axis, a field bends about as much as it does beside them.
_SEAM = 3


def introduced(
    source: Description,
    frames: Float[np.ndarray, "run time field *grid"],
    statistics: Statistics | None = None,
) -> KnownSource:
    """From some of its stored frames. They also tell whether an unknown boundary is periodic."""
    grid = source.grid
    ends = [
        "periodic" if end == "unknown" and _wraps(frames, axis - grid.ndim) else end
        for axis, end in enumerate(grid.boundary)
    ]
    source = source.replace(grid=grid.replace(boundary=ends), inputs=())
    if statistics is None:
        if not np.isfinite(frames).any((0, 1, *range(3, frames.ndim))).all():
            raise UsageError("The history has a field without any finite value. Pass real numbers.")
        summaries = [summarise(run, valid=np.isfinite(run)) for run in frames]
        clips = [Clip(number, 0, len(run)) for number, run in enumerate(frames)]
        statistics = combine(summaries, clips, source.datums)
    return KnownSource.of(source, statistics.replace(inputs={}))


def bare_description(frames: np.ndarray, ndim: int) -> Description:
    """Of frames [..., field, x(, y)] that say nothing of themselves."""
    by_field = np.moveaxis(frames, -ndim - 1, 0).reshape(frames.shape[-ndim - 1], -1)
    fields = []
    for number, values in enumerate(by_field):
        finite = values[np.isfinite(values)]
        level = float(finite.mean()) if frames.dtype == np.float64 and finite.size else 0.0
        fields.append(
            Field(
                name=f"u{number}" if len(by_field) > 1 else "u",
                offset=(0.5,) * ndim,
                masked=bool(np.isnan(values).any()),
                datum=level if level and abs(level) > 1e3 * finite.std() else 0.0,
            )
        )
    ends: tuple[Boundary, ...] = ("unknown",)
    grid = Grid(shape=frames.shape[-ndim:], domain=((0, 1),) * ndim, boundary=ends * ndim)
    return Description(
        name="history", grid=grid, fields=tuple(fields), dt=1, unstated=("dt", "domain")
    )


def dimensions_of(shape: Sequence[int], batched: bool) -> int:
    """Of a history [time, field, x(, y)], which may have a batch axis in front if `batched`."""
    # A plane is at least four points wide.
    fitting = [
        ndim
        for ndim in (1, 2)
        if len(shape) - ndim in (2, 2 + batched)
        and 0 < shape[-ndim - 1] <= MAX_FIELDS
        and min(shape[-ndim:]) >= 4
    ]
    if len(fitting) == 2:
        raise UsageError(
            f"A history of shape {list(shape)} may be a batch of lines or one plane. Say which, "
            "with source='line' or source='plane'."
        )
    if not fitting:
        raise UsageError(
            f"The history has shape {list(shape)}, but this model takes [time, field, x(, y)] with "
            f"at most {MAX_FIELDS} fields. Add an axis for the field, or name a file's with --axes."
        )
    return fitting[0]


def _wraps(frames: np.ndarray, dim: int) -> bool:
    if frames.shape[dim] < 8:
        return False
    around = np.moveaxis(frames.take(range(-4, 4), dim), dim, 0).astype(float)
    bends = np.nan_to_num(np.diff(around, 2, axis=0), posinf=0, neginf=0) ** 2
    fields = np.moveaxis(bends, 3, 1).reshape(6, frames.shape[2], -1).mean(2)
    return bool((fields[2:4].mean(0) <= _SEAM**2 * fields[[0, 1, 4, 5]].mean(0)).all())
