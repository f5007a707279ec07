"""What every equation provides, and the loops that take any of them from frame to frame."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, Self

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.base.errors import RunError, UsageError
from pdeloom.base.settings import Settings
from pdeloom.base.source_code import source_digest
from pdeloom.fields.description import Boundary, Field, Grid
from pdeloom.fields.symmetry import Turn
from pdeloom.solvers.resolution import tail_share

Frames = Float[Tensor, "batch field *grid"]
PerTrajectory = Float[Tensor, " batch"]
# Coefficients by name, in the place of the equation's own. Gradients reach them.
Given = Mapping[str, PerTrajectory]

# Between two frames. No sound solve comes near it, and one that blows up soon passes it.
MAX_STEPS = 10_000_000
# Steps have collapsed once they are this many times as short as the first, and two frames are
# more than this many of them apart. A flow that spins up from rest stays well short of that.
_SHRINKAGE, _MANY_STEPS = 1000, 1000
# The steps between two looks at a solve that is on its way to a frame.
_CHECK_EVERY = 100


class Scheme(ABC):
    """An equation discretised on one grid. Its state has the batch on the first axis.

    A step leaves its arguments as they are, and overwrites nothing that its gradient needs.
    """

    # The attributes whose first axis is the batch, or has one entry for all trajectories.
    per_trajectory: ClassVar[tuple[str, ...]] = ()

    def to_state(self, u: Frames) -> Tensor:
        return u

    def to_fields(self, state: Tensor) -> Frames:
        return state

    def restricted(self, rows: Tensor) -> Self:
        """For those trajectories of the batch alone."""
        some, own = copy(self), ((name, getattr(self, name)) for name in self.per_trajectory)
        vars(some).update({name: values[rows] for name, values in own if len(values) > 1})
        return some

    @abstractmethod
    def step_rate(self, state: Tensor) -> PerTrajectory:
        """The steps per unit of time that each trajectory needs; not finite if it is lost."""

    @abstractmethod
    def step(self, state: Tensor, dt: Tensor) -> Tensor:
        """Advance each trajectory by its own `dt`, which broadcasts against the state."""


class Equation(Settings, ABC):
    """A PDE. Its settings are its coefficients."""

    name: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]]
    default_domain: ClassVar[tuple[tuple[float, float], ...]]
    boundary: ClassVar[Boundary] = "periodic"
    divergence_free: ClassVar[tuple[str, ...]] = ()
    # Some of its trajectories may be unsound, and a recipe draws others in their place.
    discards: ClassVar[bool] = False
    # The most of a solution's variance that a recipe lets move to the shortest waves of its grid.
    # None for a scheme that captures shocks, which no grid resolves.
    tail_limit: ClassVar[float | None] = 0.1

    @abstractmethod
    def discretise(self, grid: Grid, like: Tensor, given: Given) -> Scheme:
        """The scheme on this grid, with the device and precision of `like`."""

    def coefficient(self, name: str, given: Given) -> Float[Tensor, "#batch 1 *ones"]:
        """In float64 on the CPU, where a scheme's constants are made."""
        values = torch.as_tensor(given.get(name, getattr(self, name)), dtype=torch.float64)
        return values.cpu().reshape(-1, 1, *[1] * len(self.default_domain))

    def check(self, u0: Frames) -> None:
        """Raise a UsageError if the equation has no meaning for this state."""

    def forcing_has_mean(self, grid: Grid) -> bool:
        """Whether a forcing changes the totals of the fields that are otherwise conserved."""
        return False

    def forcing_by_field(self, grid: Grid) -> Float[Tensor, "field *grid"]:
        """The terms that depend on position alone. They broadcast against a frame."""
        return torch.zeros((), dtype=torch.float64)

    def sign_under(self, turn: Turn) -> int | None:
        """The sign with which scalars solve the unforced equation when turned, if there is one."""
        return 1


def march(
    equation: Equation,
    grid: Grid,
    u0: Frames,
    times: Sequence[float],
    given: Given | None = None,
    tail_limit: float | None = None,
) -> Iterator[Frames]:
    """The fields at each of `times` in turn, `u0` first. Only the current state is held.

    It raises RunError if the solution blows up or its steps collapse, and UsageError as soon as
    more than `tail_limit` of its variance has moved to the grid's shortest waves.
    """
    equation.check(u0)
    # Having freed a block this large, glibc keeps its memory between steps. Otherwise it may
    # return and fault in every temporary, which made the vorticity solver 1.6 times as slow.
    torch.empty(30 << 20, dtype=torch.uint8)
    scheme = equation.discretise(grid, u0, given or {})
    state = scheme.to_state(u0)
    guard = _Guard(equation.name, scheme, state, grid, tail_limit)
    everyone = torch.arange(len(state), device=state.device)
    yield u0
    for start, stop in pairwise(times):
        check = partial(guard.check, start, stop)
        state = advance(scheme, state, stop - start, check=check)
        check(state, everyone)
        yield scheme.to_fields(state)


class _Guard:
    """Ends a solve that has gone wrong, by comparing its states with the first."""

    @torch.no_grad()
    def __init__(
        self, name: str, scheme: Scheme, first: Tensor, grid: Grid, tail_limit: float | None
    ) -> None:
        self._name, self._scheme, self._grid = name, scheme, grid
        self._fastest = _SHRINKAGE * scheme.step_rate(first)
        # The tail that it starts with does not count, since one may start from noise.
        self._tails = (
            None if tail_limit is None else tail_limit + tail_share(scheme.to_fields(first), grid)
        )

    @torch.no_grad()
    def check(self, start: float, stop: float, state: Tensor, rows: Tensor) -> None:
        """`state` holds these rows of the batch, somewhere between the two times."""
        when, scheme = f"between t = {start:g} and {stop:g}", self._scheme.restricted(rows)
        if not (state.isfinite().all() and (rate := scheme.step_rate(state)).isfinite().all()):
            raise RunError(
                f"{self._name}: the solution blew up {when}, or needs more than {MAX_STEPS:,} "
                "steps there. Check the coefficients, the domain and the size of the initial state."
            )
        if self._tails is not None:
            found, allowed = tail_share(scheme.to_fields(state), self._grid), self._tails[rows]
            if (over := found > allowed).any():
                raise UsageError(
                    f"{self._name} is not resolved on {' x '.join(map(str, self._grid.shape))} "
                    f"points: {when}, waves under 4 cells long came to hold {found[over][0]:.1%} "
                    f"of the variance, and {allowed[over][0]:.1%} is allowed. Double `refine`, "
                    "which solves on a finer grid and stores the same one, or raise the viscosity "
                    "or diffusion."
                )
        if (rate > self._fastest[rows].clamp(min=_MANY_STEPS / (stop - start))).any():
            raise RunError(
                f"{self._name}: {when}, the time step fell below 1/{_SHRINKAGE} of the first, so "
                "the solution is blowing up or is not resolved. Use a finer grid, or check the "
                "coefficients, the domain and the size of the initial state."
            )


@cache
def solver_version() -> str:
    """It changes with any scheme or initial state, so that no dataset mixes two of them."""
    return source_digest(Path(__file__).parent)


def largest(x: Tensor) -> PerTrajectory:
    return x.flatten(1).amax(1)


def stepped(scheme: Scheme, state: Tensor, duration: float, substeps: int) -> Tensor:
    """By equal steps, stable or not. Nothing here looks at the state's values."""
    real = state.dtype.to_real()
    dt = torch.full([1] * state.ndim, duration / substeps, dtype=real, device=state.device)
    for _ in range(substeps):
        state = scheme.step(state, dt)
    return state


def advance(
    scheme: Scheme,
    state: Tensor,
    duration: float,
    most: int = MAX_STEPS,
    check: Callable[[Tensor, Tensor], None] | None = None,
) -> Tensor:
    """Each trajectory takes its own steps and drops out on arrival, so none affects another.

    One that is lost, or needs more than `most` steps, comes out as NaN. Now and then,
    `check` is called with the states that are still under way, and their rows in the batch.
    """
    arrived = torch.full_like(state, torch.nan)
    moving = torch.arange(len(state), device=state.device)
    remaining = torch.full_like(moving, duration, dtype=torch.float64)
    for taken in range(most):
        # The allowance keeps rounding from adding a step when the rate divides the time exactly.
        with torch.no_grad():
            steps = (remaining * scheme.step_rate(state) * (1 - 1e-6)).ceil().clamp(min=1)
        going = [1 < count <= most - taken for count in steps.tolist()]
        dt = remaining / steps
        state = scheme.step(state, dt.to(state.dtype.to_real()).view(-1, *[1] * (state.ndim - 1)))
        remaining = remaining - dt
        if not all(going):
            done, rows = steps == 1, torch.tensor(going, device=state.device)
            arrived[moving[done]] = state[done]
            if not any(going):
                break
            state, moving, remaining = state[rows], moving[rows], remaining[rows]
            scheme = scheme.restricted(rows)
        if check and (taken + 1) % _CHECK_EVERY == 0:
            check(state, moving)
    return arrived
