"""Our own solver as a rival: on any grid, at the longest step that costs it no accuracy."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pdeloom.fields.coarsening import coarsen_description
from pdeloom.fields.description import Description
from pdeloom.fields.resampling import resample
from pdeloom.solvers.equation import Equation, advance, advance_fixed_steps

# A longer step is kept while the error grows by less than this factor.
HARMLESS = 1.05


class Point(NamedTuple):
    side: int
    # None is the adaptive march.
    substeps: int | None
    ms_per_step: float
    nrmse: float


def regridded(x: Tensor, source: Description, side: int) -> Tensor:
    """By Fourier series, with each field at its own place in the new cells."""
    fields = []
    for values, field in zip(x.unbind(-3), source.fields, strict=True):
        for dim, offset in zip((-2, -1), field.offset, strict=True):
            size = values.shape[dim]
            modes = torch.fft.rfft(values.movedim(dim, -1), norm="forward")
            k = torch.arange(modes.shape[-1])
            turn = torch.exp(2j * torch.pi * k * offset * (1 / side - 1 / size))
            kept = modes * turn * (2 * k < min(side, size))
            values = torch.fft.irfft(kept, side, norm="forward").movedim(-1, dim)
        fields.append(values)
    return torch.stack(fields, -3)


def tuned_points(
    equation: Equation,
    source: Description,
    side: int,
    start: Tensor,
    steps: int,
    score: Callable[[Tensor], float],
) -> Iterator[Point]:
    """`score` takes frames on the stored grid. Moving between grids is not counted as its cost."""
    stored, grid = source.grid.shape[0], source.grid.replace(shape=(side, side))
    ways = [(lambda x: regridded(x, source, side), lambda x: regridded(x, source, stored))]
    if side == stored or (stored % side == 0 and source.divergence_free):
        factor = stored // side
        grid = coarsen_description(source, factor).grid
        ways.append(
            (lambda x: resample(x, source, 1, factor), lambda x: resample(x, source, factor, 1))
        )
    for there, back in ways[-1:] if side == stored else ways:
        u0 = there(start)
        scheme = equation.discretise(grid, u0, {})

        def run(substeps: int | None, u0: Tensor = u0, scheme=scheme, back=back) -> Point:  # noqa: ANN001
            began, state, frames = time.thread_time(), scheme.to_state(u0), []
            for _ in range(steps):
                march = (advance_fixed_steps, substeps) if substeps else (advance, 1000)
                state = march[0](scheme, state, source.dt, march[1])
                frames.append(scheme.to_fields(state))
            cost = 1e3 * (time.thread_time() - began) / steps / len(u0)
            return Point(side, substeps, cost, score(back(torch.stack(frames, 1))))

        best = adaptive = run(None)
        count = math.ceil(scheme.step_rate(scheme.to_state(u0)).max().item() * source.dt)
        while count and (point := run(count)).nrmse <= HARMLESS * adaptive.nrmse:
            best, count = (
                min(best, point, key=lambda p: p.ms_per_step),
                min(count - 1, int(0.85 * count)),
            )
        yield min(best, run(best.substeps), run(best.substeps), key=lambda p: p.ms_per_step)
