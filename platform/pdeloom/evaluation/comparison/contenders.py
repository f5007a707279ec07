"""Whatever can continue a history: a model, the last frame repeated, or the data's own solver."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Literal

from torch import Tensor

from pdeloom.data.manifest import Source
from pdeloom.data.recipe import recipe_of
from pdeloom.emulator.card import Card
from pdeloom.emulator.emulator import Binding, Emulator
from pdeloom.fields.coarsening import coarsen_description
from pdeloom.fields.description import Description
from pdeloom.fields.resampling import resample
from pdeloom.solvers.equation import Equation, march
from pdeloom.solvers.registry import MIN_POINTS


@dataclass(frozen=True)
class Contender:
    name: str
    kind: Literal["model", "solver", "persistence"]
    # From a history on the stored grid, this many frames on the target grid, one by one.
    frames: Callable[[Tensor, int], Iterator[Tensor]]
    reference: str | None = None
    parameters: int | None = None
    card: Card = field(default_factory=Card)


def trained(
    name: str, reference: str, emulator: Emulator, binding: Binding, factor: int
) -> Contender:
    def frames(history: Tensor, steps: int) -> Iterator[Tensor]:
        return emulator.frames(history[:, -emulator.history :], steps, binding, factor)

    count = sum(parameter.numel() for parameter in emulator.parameters())
    return Contender(name, "model", frames, reference, count, Card.of(emulator.blueprint))


def persistence(source: Description, factor: int) -> Contender:
    def frames(history: Tensor, steps: int) -> Iterator[Tensor]:
        return repeat(resample(history[:, -1], source, 1, factor), steps)

    return Contender("persistence", "persistence", frames)


def why_no_solver(source: Source) -> str | None:
    if (recipe := recipe_of(source)) is None:
        return "pdeloom did not generate these data"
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

    def frames(history: Tensor, steps: int) -> Iterator[Tensor]:
        times = [step * source.dt for step in range(steps + 1)]
        solution = march(equation, grid, resample(history[:, -1], source, 1, own), times)
        return (resample(frame, source, own, factor) for frame in islice(solution, 1, None))

    return Contender(f"solver at {' x '.join(map(str, grid.shape))}", "solver", frames)
