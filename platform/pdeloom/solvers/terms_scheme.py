"""A pseudo-spectral ETDRK4 for a batch in which each trajectory has its own terms.

With walls, fields are extended to twice the domain: evenly for no flux, and oddly for zero.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.solvers.equation import CoefficientTensors, Frames, PerTrajectory, advance, largest
from pdeloom.solvers.spectral import ExponentialRK4, Modes
from pdeloom.solvers.terms import FIELDS, ORDERS, Terms

# Unresolved: more than this share of a field's variance lies in the top fifth of the kept modes,
# or above them.
_TAIL = 1e-4
_PARITIES = {"none": 0, "no_flux": 1, "zero": -1}


class TermsScheme(ExponentialRK4):
    per_trajectory = (
        *ExponentialRK4.per_trajectory,
        "_advection",
        "_convection",
        "_gradient_norm",
        "_reaction",
    )

    def __init__(
        self, equation: Terms, grid: Grid, like: Tensor, given: CoefficientTensors
    ) -> None:
        self._shape, self._parity = grid.shape, _PARITIES[equation.walls]
        if self._parity:
            domain = [(low, 2 * high - low) for low, high in grid.domain]
            grid = grid.replace(shape=[2 * size for size in grid.shape], domain=domain)
        modes = Modes(grid, like)
        table, self._monomials = _tabulated(equation, grid, given)
        k, spread = torch.stack(modes.k), (..., *[None] * grid.ndim)
        c = {kind: values[spread] for kind, values in table.items()}
        squared = (k**2).sum(0)
        linear = 1j * c["dispersion"] * k**3 - c["diffusion"] * k**2
        # A first derivative flips the extension's parity, so with walls advection is explicit.
        linear = linear if self._parity else linear - 1j * c["advection"] * k
        super().__init__(modes, linear.sum(2) - c["hyperdiffusion"][:, :, 0] * squared**2, like)
        self._advection = (c["advection"] * bool(self._parity)).to(like)
        self._convection, self._gradient_norm = (
            c["convection"].to(like),
            c["gradient_norm"].to(like),
        )
        self._reaction = table["reaction"].to(like)
        sloped = ("convection", "gradient_norm", *["advection"] * bool(self._parity))
        self._sloped = any(
            t.kind in sloped and (t.value or t.name in given) for t in equation.terms()
        )
        lifts = [torch.ones_like(squared), *(1j * k)][: 1 + grid.ndim * self._sloped]
        self._lift = modes.constant(torch.stack(lifts) * modes.kept)
        self._kept, self._variance = modes.constant(modes.kept), (squared > 0).to(like)
        reach = (k.abs() * modes.kept).flatten(1).amax(1)[spread]
        self._reach, self._tail = reach.to(like), (k.abs() > 0.8 * reach).any(0).to(like)

    def to_state(self, u: Frames) -> Tensor:
        return torch.view_as_real(self._spectrum(u))

    def to_fields(self, state: Tensor) -> Frames:
        return self._values(torch.view_as_complex(state))

    def _spectrum(self, u: Tensor) -> Tensor:
        for dim in range(2, u.ndim) if self._parity else ():
            u = torch.cat([u, self._parity * u.flip(dim)], dim)
        return self.modes.forward(u)

    def _values(self, spectrum: Tensor) -> Tensor:
        u = self.modes.inverse(spectrum)
        for dim, size in enumerate(self._shape, -len(self._shape)):
            u = u.narrow(dim, 0, size)
        return u

    def is_resolved(self, state: Tensor, duration: float) -> Bool[Tensor, " batch"]:
        energy = _energy(state := torch.view_as_complex(state))
        # Also count the energy that the dealiased modes would gain over `duration`.
        dropped = self._products(state) * (1 - self._kept) / (self._linear.abs() + 1 / duration)
        tail = (energy * self._tail + _energy(dropped)).flatten(2).sum(2)
        variance = (energy * self._variance).flatten(2).sum(2)
        # The floor lets a uniform field pass, whose variance is only rounding noise.
        return (tail <= _TAIL * variance + 1e-12 * energy.flatten(1).sum(1, True)).all(1)

    def step_rate(self, state: Tensor) -> PerTrajectory:
        state = torch.view_as_complex(state)
        lifted = self._values(state[:, :, None] * self._lift)
        u, slopes, rate = lifted[:, :, :1], lifted[:, :, 1:], state.real.new_zeros(len(state))
        if self._sloped:
            speeds = self._advection + self._convection * u + self._gradient_norm * slopes
            rate = 0.6 * largest((speeds.abs() * self._reach).sum(2))
        if self._monomials:
            peaks = u.abs().flatten(2).amax(2)
            steepest = [
                sum((peaks[:, m[:at] + m[at + 1 :]].prod(1) for at in range(len(m))), 0 * rate)
                for m in map(list, self._monomials)
            ]
            rate = rate + 2 * largest(self._reaction.abs() @ torch.stack(steepest, 1)[..., None])
        # The linear terms are integrated exactly, but the explicit terms must resolve their pace.
        energy = (_energy(state) * self._variance).flatten(1)
        pace = (energy * self._linear.abs().flatten(1)).sum(1) / energy.sum(1).clamp(min=1e-30)
        rate = torch.where(rate == 0, 0, rate + 2 * pace.to(rate))
        # Rounding to powers of two lets the ETDRK4 weights be reused.
        return rate.log2().ceil().exp2()

    def nonlinear(self, u_hat: Tensor) -> Tensor:
        return self._products(u_hat) * self._kept

    def _products(self, u_hat: Tensor) -> Tensor:
        lifted = self._values(u_hat[:, :, None] * self._lift)
        u, slopes = lifted[:, :, 0], lifted[:, :, 1:]
        total = torch.zeros_like(u)
        if self._monomials:
            one = torch.ones_like(u[:, 0])
            products = [math.prod((u[:, n] for n in m), start=one) for m in self._monomials]
            total = (self._reaction @ torch.stack(products, 1).flatten(2)).view(u.shape)
        if self._sloped:
            speeds = torch.addcmul(self._advection, self._convection, u[:, :, None])
            speeds = torch.addcmul(speeds, self._gradient_norm, slopes, value=0.5)
            total = total - (speeds * slopes).sum(2)
        return self._spectrum(total)


def stable_solutions(
    equation: Terms,
    grid: Grid,
    u0: Frames,
    times: Sequence[float],
    first: int,
    given: CoefficientTensors,
) -> tuple[Tensor, Float[Tensor, "stable time field *grid"]]:
    """The rows that stay bounded and resolved, and their frames from index `first` on."""
    scheme, alive = TermsScheme(equation, grid, u0, given), torch.arange(len(u0), device=u0.device)
    state, frames = scheme.to_state(u0), u0.new_empty(len(u0), len(times) - first, *u0.shape[1:])
    limits = equation.most_growth * largest(u0.abs()).clamp(min=1)
    for number, (start, stop) in enumerate(pairwise([times[0], *times])):
        state = advance(scheme, state, stop - start, equation.most_steps) if number else state
        u = scheme.to_fields(state)
        if number >= first:
            frames[alive, number - first] = u
        bounded = largest(u.abs()) <= limits[alive]
        if not (stable := bounded & scheme.is_resolved(state, times[-1] - times[-2])).all():
            scheme, state, alive = scheme.restricted(stable), state[stable], alive[stable]
        if not len(alive):
            break
    return alive, frames[alive]


def _tabulated(
    equation: Terms, grid: Grid, given: CoefficientTensors
) -> tuple[dict[str, Tensor], list[tuple[int, ...]]]:
    """Each kind's coefficients [batch, field, axis or monomial], and the monomials' factors."""
    names = sorted({term.detail for term in equation.terms() if term.kind == "reaction"})
    columns = dict.fromkeys(ORDERS, grid.axes) | {"reaction": tuple(names)}
    shape = max(map(len, given.values()), default=1), len(equation.fields)
    table = {kind: torch.zeros(*shape, len(of)).double() for kind, of in columns.items()}
    speed, length = (equation.coefficient(name, given).flatten() for name in ("speed", "length"))
    for field, kind, detail, name, _ in equation.terms():
        at = FIELDS.index(field) if field else None, columns[kind].index(detail) if detail else None
        rows, column = (slice(None) if one is None else slice(one, one + 1) for one in at)
        value = equation.coefficient(name, given).flatten() * speed * length ** ORDERS[kind]
        table[kind][:, rows, column] += value[:, None, None]
    return table, [tuple(map(FIELDS.index, name.strip("1"))) for name in names]


def _energy(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()
