"""From a source's inputs in physical units to the normalised channels that a model reads."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.base import tracing
from pdeloom.base.errors import UsageError
from pdeloom.emulator.geometry import check_weights, points_of
from pdeloom.emulator.model_config import KnownSource
from pdeloom.fields.description import Description, Input
from pdeloom.fields.resampling import resample
from pdeloom.models.interface import Context

# By name, [batch(, time)(, x(, y))] in physical units on the stored grid. Time counts the frames
# of the history, then the predicted ones.
Inputs = Mapping[str, Tensor]
# The inputs that vary in time, from the history's last frame on.
Forcing = Float[Tensor, "batch time *grid input"]


def usable_inputs(
    known: KnownSource, source: Description, inputs: Inputs, newest: Tensor
) -> dict[str, Tensor]:
    """NaN where no field of the `newest` frame has data, and refused unless usable elsewhere."""
    found, usable = {}, {}
    for given in source.inputs:
        name = given.name
        found[name] = usable[name] = values = inputs[name].to(newest.device)
        if given.in_space and source.masked:
            empty = newest.isnan().all(1, keepdim=given.in_time)
            found[name], usable[name] = (torch.where(empty, x, values) for x in (torch.nan, 1))
        if tracing.found(~usable[name].isfinite()):
            raise UsageError(f"The input '{name}' holds NaN or infinity. Pass real numbers.")
    check_weights(usable)
    for name in (name for name in usable if known.scalings[name].logarithmic):
        if tracing.found(usable[name] <= 0):
            seen = known.statistics.inputs[name]
            raise UsageError(
                f"The input '{name}' must be above 0, since the model reads its logarithm. "
                f"It was trained from {seen.minimum:.4g} to {seen.maximum:.4g}."
            )
    return found


def with_inputs(
    context: Context, known: KnownSource, inputs: Inputs, history: Tensor, factor: int
) -> tuple[Context, Forcing | None]:
    """The context of a rollout's first step, and the inputs of the later ones.

    `history` is on the stored grid coarsened by `factor`, as the model reads it.
    """
    source, grid, last = context.description, history.shape[3:], history.shape[1] - 1
    by_name = {given.name: given for given in source.inputs}

    def feature(name: str, values: Tensor) -> Tensor:
        return _normalised(known, source, by_name[name], values, factor, grid)

    channels, timed = [], {}
    for name, part in known.description.channels:
        if part == "value":
            channels.append(feature(name, inputs[name]))
        elif part == "mask":
            channels.append(
                history[:, -1, known.description.field_names.index(name)].isnan().float()
            )
        else:
            if name not in timed:
                timed[name] = feature(name, inputs[name][:, last:])
            channels.append(timed[name][:, 0])
    stacked = torch.stack(channels, -1) if channels else None
    context = replace(context, inputs=stacked, points=points_of(known, inputs))
    return context, torch.stack(list(timed.values()), -1) if timed else None


def at_step(context: Context, forcing: Forcing, step: int) -> Context:
    """With the inputs at the start and at the end of a step, counted from 0."""
    assert context.inputs is not None
    fixed = context.inputs[..., : -2 * forcing.shape[-1]]
    return replace(context, inputs=torch.cat([fixed, forcing[:, step], forcing[:, step + 1]], -1))


def _normalised(
    known: KnownSource,
    source: Description,
    given: Input,
    values: Tensor,
    factor: int,
    grid: torch.Size,
) -> Float[Tensor, "batch *time_and_grid"]:
    """On the grid that the model reads, and 0 where masked."""
    scaling, values = known.scalings[given.name], values.double()
    if not given.in_space:
        values = values[(..., *[None] * len(grid))]
    elif factor > 1:
        as_field, dim = source.of_input(given), -len(grid) - 1
        values = resample(values.unsqueeze(dim), as_field, 1, factor).squeeze(dim)
    missing = values.isnan()
    values = torch.where(missing, 1, values)
    values = ((values.log() if scaling.logarithmic else values) - scaling.centre) / scaling.scale
    return torch.where(missing, 0, values).float().expand(*values.shape[: -len(grid)], *grid)
