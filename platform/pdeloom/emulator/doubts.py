"""Where a prediction goes beyond what its model has seen."""

from collections.abc import Iterator, Mapping

import numpy as np
from torch import Tensor

from pdeloom.base import tracing
from pdeloom.data.manifest import Statistics
from pdeloom.emulator.blueprint import Blueprint, KnownSource
from pdeloom.emulator.stepper import Stepper
from pdeloom.fields.description import WEIGHT

# New data pass the extremes of any sample by a little: by less than this share of its range.
_MARGIN = 0.1


def of_rollout(
    blueprint: Blueprint,
    stepper: Stepper,
    history: Tensor,
    inputs: Mapping[str, Tensor],
    steps: int,
) -> list[str]:
    """`history` and `inputs` are as the stepper takes them."""
    known, datums = stepper.known, stepper.description.datums.ravel()
    found: list[str] = []
    for index, place in enumerate(stepper.order):
        low, high = _ends(history[:, :, place]) + datums[place]
        found += _of_field(known, index, low, high, "The history")
    for name in known.description.input_names:
        found += _of_input(known, name, *_ends(inputs[name]))
    if steps > blueprint.horizon:
        found.append(
            f"The model's errors were validated over {blueprint.horizon} step(s), not {steps:,}."
        )
        if run := blueprint.card.free_runs.get(known.description.name):
            found[-1] += f" {run.spelled()}"
        elif blueprint.model.takes_any_source:
            found[-1] += (
                " It does not meet the rule on long rollouts: until it is fine-tuned, "
                "it may drift or blow up."
            )
    return found


def of_data(stepper: Stepper, seen: Statistics, names: Mapping[str, str]) -> list[str]:
    """Of a stored source. `names` are its names for those of the model's inputs that it stores."""
    found: list[str] = []
    for index, place in enumerate(stepper.order):
        found += _of_field(
            stepper.known, index, seen.minimum[place], seen.maximum[place], "The data"
        )
    for name, theirs in names.items():
        one = seen.inputs[theirs]
        found += _of_input(stepper.known, name, one.minimum, one.maximum)
    return found


def _ends(values: Tensor) -> np.ndarray:
    values = tracing.seen(values)
    ends = values.nan_to_num(np.inf).min(), values.nan_to_num(-np.inf).max()
    return np.array([end.item() for end in ends])


def _of_field(
    known: KnownSource, index: int, low: float, high: float, holder: str
) -> Iterator[str]:
    name = known.description.field_names[index]
    least, most = known.statistics.minimum[index], known.statistics.maximum[index]
    size = max(most - least, known.scales[index])
    floor, ceiling = known.promises.bounds.get(index, (None, None))
    has = f"{holder} has '{name}' {_span(low, high)}"
    if low < least - _MARGIN * size or high > most + _MARGIN * size:
        yield f"{has}, outside the training range, {_span(least, most)}."
    for bound, end, sign in ((floor, low, -1), (ceiling, high, 1)):
        if bound is not None and sign * (end - bound) > 1e-3 * size:
            yield f"{has}, and predictions are cut off at its bound, {bound:g}."


def _of_input(known: KnownSource, name: str, low: float, high: float) -> Iterator[str]:
    if name == WEIGHT:
        return
    seen = known.statistics.inputs[name]
    kind = next(one.kind for one in known.description.inputs if one.name == name)
    margin = 0 if kind == "parameter" else _MARGIN * (seen.maximum - seen.minimum)
    least, most = seen.minimum - margin, seen.maximum + margin
    if low < least - 1e-6 * abs(least) or high > most + 1e-6 * abs(most):
        yield (
            f"The {kind} '{name}' is {_span(low, high)}, outside the training range, "
            f"{_span(seen.minimum, seen.maximum)}."
        )


def _span(low: float, high: float) -> str:
    digits = 4 + int(min(8, np.log10(max(1, abs(low) / (high - low))))) if high > low else 6
    return f"from {low:.{digits}g} to {high:.{digits}g}" if high > low else f"at {low:.{digits}g}"
