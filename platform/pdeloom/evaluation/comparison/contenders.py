"""Whatever can continue a history: a model, the last frame repeated, or the data's own solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, repeat
from typing import Literal

from torch import Tensor

from pdeloom.data.manifest import Clip, Source
from pdeloom.data.reader import SourceReader
from pdeloom.data.recipe import recipe_of
from pdeloom.emulator.card import Card
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.stepper import Stepper
from pdeloom.evaluation.cost import TIMED_STEPS, Rollout, random_rollout
from pdeloom.evaluation.measures import extrapolated
from pdeloom.evaluation.rollouts import inputs_of
from pdeloom.fields.coarsening import coarsen_description
from pdeloom.fields.description import Description
from pdeloom.fields.resampling import resample
from pdeloom.solvers.equation import Equation, march
from pdeloom.solvers.registry import MIN_POINTS


@dataclass(frozen=True)
class Contender:
    name: str
    kind: Literal["model", "solver", "persistence", "extrapolation"]
    # From the windows' histories on the stored grid, their other frames on the target grid.
    frames: Callable[[Tensor, Sequence[Clip]], Iterator[Tensor]]
    # What to time, given such histories; None if it costs nothing.
    timed: Callable[[Tensor], Rollout] | None = None
    reference: str | None = None
    parameters: int | None = None
    card: Card = field(default_factory=Card)


def trained(
    name: str,
    reference: str,
    emulator: Emulator,
    stepper: Stepper,
    reader: SourceReader,
    factor: int,
) -> Contender:
    def frames(history: Tensor, clips: Sequence[Clip]) -> Iterator[Tensor]:
        unread = history.shape[1] - emulator.history
        inputs = inputs_of(stepper, reader, [c._replace(start=c.start + unread) for c in clips])
        return stepper.frames(history[:, unread:], _steps(history, clips), inputs, factor)

    def timed(history: Tensor) -> Rollout:
        return random_rollout(stepper, emulator.history, len(history), factor)

    count = sum(parameter.numel() for parameter in emulator.parameters())
    return Contender(name, "model", frames, timed, reference, count, emulator.card)


def persistence(source: Description, factor: int) -> Contender:
    def frames(history: Tensor, clips: Sequence[Clip]) -> Iterator[Tensor]:
        return repeat(resample(history[:, -1], source, 1, factor), _steps(history, clips))

    return Contender("persistence", "persistence", frames)


def extrapolation(source: Description, factor: int) -> Contender:
    def frames(history: Tensor, clips: Sequence[Clip]) -> Iterator[Tensor]:
        start = resample(history[:, -2:], source, 1, factor)
        return (extrapolated(start, step + 1) for step in range(_steps(history, clips)))

    return Contender("extrapolation", "extrapolation", frames)


def why_no_solver(source: Source) -> str | None:
    if (recipe := recipe_of(source)) is None:
        return "pdeloom did not generate these data"
    if recipe.drawn:
        return "it takes one set of coefficients for a batch, and each trajectory has its own"
    stored = source.description.field_names
    if missing := [field.name for field in recipe.pde().fields if field.name not in stored]:
        return f"it would need {' and '.join(missing)}, which the data do not store"
    return None


def coarse_solvers(source: Source, factor: int) -> list[Contender]:
    """On up to three grids around the target one, all coarser than the one that made the data."""
    if (recipe := recipe_of(source)) is None or why_no_solver(source):
        return []
    finest, shape = factor // 2 if factor % 2 == 0 else factor, source.description.grid.shape
    return [
        _solver(recipe.pde(), source.description, own, factor)
        for own in (finest, 2 * finest, 4 * finest)
        if own * recipe.refine > 1 and all(n % own == 0 and n >= own * MIN_POINTS for n in shape)
    ]


def _solver(equation: Equation, source: Description, own: int, factor: int) -> Contender:
    grid = coarsen_description(source, own).grid

    def solve(history: Tensor, steps: int) -> Iterator[Tensor]:
        times = [step * source.dt for step in range(steps + 1)]
        solution = march(equation, grid, resample(history[:, -1], source, 1, own), times)
        return (resample(frame, source, own, factor) for frame in islice(solution, 1, None))

    return Contender(
        f"solver at {' x '.join(map(str, grid.shape))}",
        "solver",
        lambda history, clips: solve(history, _steps(history, clips)),
        lambda history: partial(solve, history, TIMED_STEPS),
    )


def _steps(history: Tensor, clips: Sequence[Clip]) -> int:
    return clips[0].stop - clips[0].start - history.shape[1]
