"""Whether given data are what a model was trained on, and what to say when they are not."""

import math

from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Description, Grid


def describe_input(
    frames: Tensor, known: Description, history: int, any_resolution: bool
) -> Description:
    """The description of bare frames [time, field, x(, y)] that claim to be of a known source."""
    layout = f"[time, field, {'x, y' if known.grid.ndim == 2 else 'x'}]"
    expected = f"'{known.name}' takes {layout} = {[history, *known.frame_shape]}"
    if frames.ndim != 2 + known.grid.ndim:
        raise UsageError(f"The history has shape {list(frames.shape)}, but {expected}.")
    if frames.shape[1] != len(known.fields):
        raise UsageError(
            f"The history has {frames.shape[1]} fields, but {expected}, "
            f"with the fields {', '.join(known.field_names)}."
        )
    if len(frames) < history:
        raise UsageError(f"The history has {len(frames)} frames, too few: {expected}.")
    if frames.is_complex() or not frames[-history:].isfinite().all():
        raise UsageError("The history holds complex, NaN or infinite values. Pass real numbers.")
    _check_shape(tuple(frames.shape[2:]), known, any_resolution)
    return known.replace(grid=known.grid.replace(shape=frames.shape[2:]))


def check_fields(given: Description, known: Description, any_resolution: bool) -> None:
    """Refuse data that a known source's weights cannot be applied to."""
    if (len(given.fields), given.grid.ndim) != (len(known.fields), known.grid.ndim):
        raise UsageError(
            f"'{given.name}' has the fields {', '.join(given.field_names)} in {given.grid.ndim}D, "
            f"but the model's '{known.name}' has {', '.join(known.field_names)} in "
            f"{known.grid.ndim}D. Choose a source with as many fields, or fine-tune on this one."
        )
    _check_shape(given.grid.shape, known, any_resolution)


def differences(given: Description, known: Description) -> list[str]:
    """How data differ in meaning from the known source of the same name."""
    found = []
    if given.field_names != known.field_names:
        found.append(f"fields {list(given.field_names)}, not {list(known.field_names)}")
    if not math.isclose(given.dt, known.dt, rel_tol=1e-4):
        found.append(f"dt {given.dt:g}, not {known.dt:g}")
    if not _same_extent(given.grid, known.grid):
        found.append(f"domain {given.grid.domain}, not {known.grid.domain}")
    if given.coefficients != known.coefficients:
        found.append(f"coefficients {given.coefficients}, not {known.coefficients}")
    return found


def _same_extent(a: Grid, b: Grid) -> bool:
    # A domain inferred from coordinates can be off by a cell, and cells vary with resolution.
    return a.ndim == b.ndim and all(
        abs((high - low) - (top - bottom)) <= 1.01 * max(h, k)
        for (low, high), (bottom, top), h, k in zip(
            a.domain, b.domain, a.spacing, b.spacing, strict=True
        )
    )


def _check_shape(shape: tuple[int, ...], known: Description, any_resolution: bool) -> None:
    own = known.grid.shape
    if shape == own:
        return
    mismatch = f"The grid is {list(shape)}, but the model's '{known.name}' is on {list(own)}"
    if not any_resolution or known.grid.coordinates is not None:
        raise UsageError(f"{mismatch}, and it works on that grid alone. Resample the data.")
    if shape[0] * own[-1] != shape[-1] * own[0]:
        raise UsageError(
            f"{mismatch}. Another resolution must keep those proportions: are the axes swapped?"
        )
