"""A rollout on the grid that the user asked for, one frame at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import torch

from pdeloom.base.errors import RunError, UsageError
from pdeloom.emulator.emulator import Emulator
from pdeloom.fields.coarsening import coarsen, coarsen_description
from pdeloom.fields.description import Description
from pdeloom.fields.resampling import refine, refine_description
from pdeloom.prediction.start import Extra, Start

# Values pass between two grids through one that refines both, by at most this factor.
_MAX_REFINEMENT = 16


@dataclass(frozen=True)
class Forecast:
    description: Description
    times: np.ndarray
    # [field, x(, y)] in physical units, each computed when it is asked for.
    frames: Iterator[np.ndarray]
    extras: dict[str, Extra]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.times), *self.description.frame_shape)


def forecast(emulator: Emulator, start: Start, resolution: int | None) -> Forecast:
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
    common = refine_description(given, up)
    target, steps, inputs = coarsen_description(common, down), start.steps, dict(start.inputs)
    if ratio > 1:
        for one in (one for one in given.inputs if one.in_space):
            as_field, dim = given.of_input(one), -given.grid.ndim - 1
            # Linearly, since waves would ring around an obstacle and could turn a value negative.
            as_field = as_field.replace(fields=[as_field.fields[0].replace(masked=True)])
            inputs[one.name] = _moved(inputs[one.name].unsqueeze(dim), as_field, up, down).squeeze(
                dim
            )
        finer = _moved(history, given, up, down)
        frames = emulator.stepper(start.source, target).frames(finer, steps, inputs, 1)
    else:
        stepper = emulator.stepper(start.source, given)
        frames = stepper.frames(history, steps, inputs, down if up == 1 else 1)
        frames = frames if up == 1 else (_moved(frame, given, up, down) for frame in frames)
    times = given.start_time + given.dt * np.arange(1, steps + 1)
    return Forecast(target, times, _finite(frames, target), start.extras)


def _moved(x: torch.Tensor, source: Description, up: int, down: int) -> torch.Tensor:
    return coarsen(refine(x, source, up), refine_description(source, up), down)


def _finite(frames: Iterator[torch.Tensor], source: Description) -> Iterator[np.ndarray]:
    for step, frame in enumerate(frames, 1):
        if (frame.isinf() if source.masked else ~frame.isfinite()).any():
            fewer = f"Ask for at most {step - 1} steps" if step > 1 else "Check the input's units"
            raise RunError(f"The rollout blew up at step {step}, and nothing was written. {fewer}.")
        yield source.physical(frame[0].cpu().numpy())
