"""A rollout on the grid that the user asked for, one frame at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import torch

from pdeloom.base.errors import RunError, UsageError
from pdeloom.emulator.emulator import Emulator
from pdeloom.fields.coarsening import coarsen_description, is_staggered
from pdeloom.fields.description import Description, Field
from pdeloom.fields.resampling import resample
from pdeloom.prediction.start import Start

# Values pass between two grids through one that refines both, by at most this factor.
_MAX_REFINEMENT = 16


@dataclass(frozen=True)
class Forecast:
    description: Description
    times: np.ndarray
    # [field, x(, y)] in physical units, each computed when it is asked for.
    frames: Iterator[np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.times), *self.description.frame_shape)


def forecast(emulator: Emulator, start: Start, steps: int, resolution: int | None) -> Forecast:
    """`resolution` is the number of points along x; y keeps its proportion."""
    given, history = start.description, start.frames[None]
    size = given.grid.shape[0]
    ratio = Fraction(1, emulator.finest_factor) if not resolution else Fraction(resolution, size)
    up, down = ratio.as_integer_ratio()
    if up > 1 and (not emulator.model.any_resolution or given.grid.coordinates is not None):
        raise UsageError(
            f"--resolution {resolution}: this model works on the grid {list(given.grid.shape)} "
            f"alone. Choose {size}, or a number that divides it."
        )
    if up > _MAX_REFINEMENT or any(n * up % down for n in given.grid.shape):
        raise UsageError(
            f"--resolution {resolution} is no simple ratio of the grid {list(given.grid.shape)}. "
            f"Choose one such as {2 * size}, or resample the input yourself."
        )
    common = _refined(given, up)
    target = coarsen_description(common, down)
    if ratio > 1:
        finer = resample(history, common, up, down, centred=True)
        frames = emulator.frames(finer, steps, emulator.bind(start.source, target), 1)
    elif up == 1:
        frames = emulator.frames(history, steps, emulator.bind(start.source, given), down)
    else:
        own = emulator.frames(history, steps, emulator.bind(start.source, given), 1)
        frames = (resample(frame, common, up, down, centred=True) for frame in own)
    times = given.start_time + given.dt * np.arange(1, steps + 1)
    return Forecast(target, times, _finite(frames))


def _refined(source: Description, factor: int) -> Description:
    """Where `resample` puts the values when it interpolates them as centred."""
    grid = source.grid

    def moved(field: Field) -> Field:
        if field.vector and is_staggered(source, field.vector) and all(grid.periodic):
            return field
        return field.replace(offset=[0.5 + factor * (at - 0.5) for at in field.offset])

    fine = grid.replace(shape=[size * factor for size in grid.shape])
    return source.replace(grid=fine, fields=[moved(field) for field in source.fields])


def _finite(frames: Iterator[torch.Tensor]) -> Iterator[np.ndarray]:
    for step, frame in enumerate(frames, 1):
        if not frame.isfinite().all():
            fewer = f"Ask for at most {step - 1} steps" if step > 1 else "Check the input's units"
            raise RunError(f"The rollout blew up at step {step}, and nothing was written. {fewer}.")
        yield frame[0].cpu().numpy()
