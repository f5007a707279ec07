"""Data that a model has never seen, for a model whose weights serve any source."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import Clip, Statistics
from pdeloom.data.statistics import combine, summarise
from pdeloom.emulator.blueprint import KnownSource
from pdeloom.fields.description import Description, Field, Grid
from pdeloom.models.in_context.adapter import MAX_FIELDS


def introduced(
    source: Description,
    frames: Float[np.ndarray, "run time field *grid"] | None = None,
    statistics: Statistics | None = None,
) -> KnownSource:
    """With its statistics, or those of some stored frames. With neither, it is normalised."""
    if source.grid.mesh:
        raise UsageError(
            f"'{source.name}' is on {source.grid.spelled_kind}, and this model takes only 1D and "
            "2D grids. Train mesh-quick on it."
        )
    if statistics is None and frames is not None:
        if not np.isfinite(frames).any((0, 1, *range(3, frames.ndim))).all():
            raise UsageError("The history has a field without any finite value. Pass real numbers.")
        summaries = [summarise(run, valid=np.isfinite(run)) for run in frames]
        clips = [Clip(number, 0, len(run)) for number, run in enumerate(frames)]
        statistics = combine(summaries, clips, source.datums)
    zeros, ones = ((value,) * len(source.fields) for value in (0.0, 1.0))
    statistics = statistics or Statistics(
        mean=zeros, std=ones, change=ones, minimum=zeros, maximum=zeros
    )
    return KnownSource.of(source.replace(inputs=()), statistics.replace(inputs={}))


def bare_description(frames: np.ndarray, ndim: int) -> Description:
    """Of frames [..., field, x(, y)] that say nothing of themselves."""
    by_field = np.moveaxis(frames, -ndim - 1, 0).reshape(frames.shape[-ndim - 1], -1)
    source, fields = unnamed(frames.shape[-ndim:], np.isnan(by_field).any(1).tolist()), []
    for field, values in zip(source.fields, by_field, strict=True):
        finite = values[np.isfinite(values)]
        level = float(finite.mean()) if frames.dtype == np.float64 and finite.size else 0.0
        large = level and abs(level) > 1e3 * finite.std()
        fields.append(field.replace(datum=level if large else 0.0))
    return source.replace(fields=fields)


def unnamed(
    shape: Sequence[int], masked: Sequence[bool], boundary: str | Sequence[str] | None = None
) -> Description:
    """Of fields on a grid of this shape. `masked` has an entry for each."""
    ndim, boundary = len(shape), boundary or "unknown"
    ends = [boundary] * ndim if isinstance(boundary, str) else boundary
    grid = Grid.parse({"shape": shape, "domain": [(0, 1)] * ndim, "boundary": ends}, "rollout")
    fields = tuple(
        Field(name=f"u{number}" if len(masked) > 1 else "u", offset=(0.5,) * ndim, masked=has_mask)
        for number, has_mask in enumerate(masked)
    )
    return Description(name="history", grid=grid, fields=fields, dt=1, unstated=("dt", "domain"))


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
