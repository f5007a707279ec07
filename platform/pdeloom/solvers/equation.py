"""The interfaces of equations and numerical schemes, and the time-stepping loops they share."""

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
from pdeloom.fields.symmetry import Orientation
from pdeloom.solvers.resolution import spectral_tail

Frames = Float[Tensor, "batch field *grid"]
PerTrajectory = Float[Tensor, " batch"]
# Coefficient tensors by name, which override the equation's settings and receive gradients.
CoefficientTensors = Mapping[str, PerTrajectory]

# The limit on steps between two frames. Only a solution that is blowing up comes near it.
MAX_STEPS = 10_000_000
# The time step has collapsed if it has shrunk by the first factor and more than the second number
# of steps separate two frames. A flow that spins up from rest stays well within this.
_SHRINKAGE, _MANY_STEPS = 1000, 1000
# The number of steps between stability checks.
_CHECK_EVERY = 100


class Scheme(ABC):
    """An equation discretised on one grid. Its state has the batch on the first axis.

    A step must not modify its arguments, or any tensor that its backward pass needs.
    """

    # Names of the attributes whose first axis is the batch, or has size 1 and is broadcast.
    per_trajectory: ClassVar[tuple[str, ...]] = ()

    def to_state(self, u: Frames) -> Tensor:
        return u

    def to_fields(self, state: Tensor) -> Frames:
        return state

    def restricted(self, rows: Tensor) -> Self:
        """A copy of the scheme for only these rows of the batch."""
        some, own = copy(self), ((name, getattr(self, name)) for name in self.per_trajectory)
        vars(some).update({name: values[rows] for name, values in own if len(values) > 1})
        return some

    @abstractmethod
    def step_rate(self, state: Tensor) -> PerTrajectory:
        """The steps per unit time that each trajectory needs; not finite if it has blown up."""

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
    # Whether recipes reject and resample trajectories that blow up or are under-resolved.
    discards: ClassVar[bool] = False
    # The largest fraction of the variance that a recipe lets move to the grid's highest
    # wavenumbers. None where a coarse grid only costs accuracy, and the solve still ends.
    tail_limit: ClassVar[float | None] = None

    @abstractmethod
    def discretise(self, grid: Grid, like: Tensor, given: CoefficientTensors) -> Scheme:
        """The scheme on this grid, with the device and precision of `like`."""

    def coefficient(self, name: str, given: CoefficientTensors) -> Float[Tensor, "#batch 1 *ones"]:
        """A coefficient as a float64 CPU tensor that broadcasts against a batch of frames."""
        values = torch.as_tensor(given.get(name, getattr(self, name)), dtype=torch.float64)
        return values.cpu().reshape(-1, 1, *[1] * len(self.default_domain))

    def check(self, u0: Frames) -> None:
        """Raise a UsageError if the state is unphysical, such as a negative density."""

    def forcing_has_mean(self, grid: Grid) -> bool:
        """Whether a forcing changes the totals of the fields that are otherwise conserved."""
        return False

    def forcing_by_field(self, grid: Grid) -> Float[Tensor, "field *grid"]:
        """The forcing terms that depend only on position. They broadcast against a frame."""
        return torch.zeros((), dtype=torch.float64)

    def sign_under(self, turn: Orientation) -> int | None:
        """The sign that scalars take if `turn` is a symmetry of the unforced equation, or None."""
        return 1


def march(
    equation: Equation,
    grid: Grid,
    u0: Frames,
    times: Sequence[float],
    given: CoefficientTensors | None = None,
    tail_limit: float | None = None,
) -> Iterator[Frames]:
    """The fields at each of `times` in turn, `u0` first. Only the current state is held.

    It raises RunError if the solution blows up or its steps collapse, and UsageError as soon as
    more than `tail_limit` of its variance has moved to the grid's shortest waves.
    """
    equation.check(u0)
    # Freeing one large block raises glibc's threshold for returning memory to the system. Otherwise
    # every temporary may page-fault, which made the vorticity solver 1.6 times as slow.
    torch.empty(30 << 20, dtype=torch.uint8)
    scheme = equation.discretise(grid, u0, given or {})
    state = scheme.to_state(u0)
    guard = _StabilityCheck(equation.name, scheme, state, grid, tail_limit)
    all_rows = torch.arange(len(state), device=state.device)
    yield u0
    for start, stop in pairwise(times):
        check = partial(guard.check, start, stop)
        state = advance(scheme, state, stop - start, check=check)
        check(state, all_rows)
        yield scheme.to_fields(state)


class _StabilityCheck:
    """Stops a solve that blows up, becomes under-resolved or whose time step collapses."""

    @torch.no_grad()
    def __init__(
        self, name: str, scheme: Scheme, first: Tensor, grid: Grid, tail_limit: float | None
    ) -> None:
        self._name, self._scheme, self._grid = name, scheme, grid
        self._fastest = _SHRINKAGE * scheme.step_rate(first)
        # The limit is on top of the initial spectral tail, since the initial state may be noise.
        self._tails = (
            None
            if tail_limit is None
            else tail_limit + spectral_tail(scheme.to_fields(first), grid)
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
            found, allowed = spectral_tail(scheme.to_fields(state), self._grid), self._tails[rows]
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
    """A digest of the solvers' code, so that a dataset never mixes shards from two versions."""
    return source_digest(Path(__file__).parent)


def largest(x: Tensor) -> PerTrajectory:
    return x.flatten(1).amax(1)


def advance_fixed_steps(scheme: Scheme, state: Tensor, duration: float, substeps: int) -> Tensor:
    """Advance by equal substeps, with no stability check and no data-dependent control flow."""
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
    """Advance by `duration`, with independent adaptive time steps for each trajectory.

    A trajectory that blows up, or needs more than `most` steps, is returned as NaN. `check` is
    called periodically with the unfinished states and their rows in the batch.
    """
    arrived = torch.full_like(state, torch.nan)
    moving = torch.arange(len(state), device=state.device)
    remaining = torch.full_like(moving, duration, dtype=torch.float64)
    for taken in range(most):
        # The 1e-6 stops rounding from adding a step when the rate divides the time exactly.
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
