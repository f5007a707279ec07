"""A pseudo-spectral ETDRK4 for a batch in which each trajectory has its own terms.

Between walls a field is continued by its mirror image, which is turned over where it must be zero.
"""

import math
from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.solvers.equation import Frames, PerTrajectory, Scheme, advance, largest
from pdeloom.solvers.spectral import Modes
from pdeloom.solvers.terms import FIELDS, ORDERS, Terms

# Unresolved: more than this share of a field's variance lies in the top fifth of the kept modes,
# or above them.
_TAIL = 1e-4
_PARITIES = {"none": 0, "no_flux": 1, "zero": -1}
# What differs between the trajectories, with the batch on the first axis.
_OWN = ("_linear", "_advection", "_convection", "_gradient_norm", "_reaction", "_dt", "_weights")


class TermsScheme(Scheme):
    def __init__(self, equations: Sequence[Terms], grid: Grid, like: Tensor) -> None:
        self._shape, self._parity = grid.shape, _PARITIES[equations[0].walls]
        if self._parity:
            domain = [(low, 2 * high - low) for low, high in grid.domain]
            grid = grid.replace(shape=[2 * size for size in grid.shape], domain=domain)
        self._modes = modes = Modes(grid, like)
        table, self._monomials = _tabulated(equations, grid, like.shape[1])
        k, spread = torch.stack(modes.k), (..., *[None] * grid.ndim)
        c = {kind: torch.from_numpy(values)[spread] for kind, values in table.items()}
        squared = (k**2).sum(0)
        linear = 1j * c["dispersion"] * k**3 - c["diffusion"] * k**2
        # A slope has the wrong parity for the mirror image, so it is then taken point by point.
        linear = linear if self._parity else linear - 1j * c["advection"] * k
        self._linear = (linear.sum(2) - c["hyperdiffusion"][:, :, 0] * squared**2).to(like.device)
        self._advection = (c["advection"] * bool(self._parity)).to(like)
        self._convection, self._gradient_norm = (
            c["convection"].to(like),
            c["gradient_norm"].to(like),
        )
        self._reaction = torch.from_numpy(table["reaction"]).to(like)
        self._sloped = any(
            x.any() for x in (self._advection, self._convection, self._gradient_norm)
        )
        lifts = [torch.ones_like(squared), *(1j * k)][: 1 + grid.ndim * self._sloped]
        self._lift = modes.constant(torch.stack(lifts) * modes.kept)
        self._kept, self._variance = modes.constant(modes.kept), (squared > 0).to(like)
        reach = (k.abs() * modes.kept).flatten(1).amax(1)[spread]
        self._reach, self._tail = reach.to(like), (k.abs() > 0.8 * reach).any(0).to(like)
        self._dt = like.new_zeros(len(like))
        self._weights = modes.constant(torch.zeros(len(like), 6, *self._linear.shape[1:]))

    def restricted(self, rows: Bool[Tensor, " batch"]) -> Self:
        some = copy(self)
        vars(some).update({name: getattr(self, name)[rows] for name in _OWN})
        return some

    def to_state(self, u: Frames) -> Tensor:
        for dim in range(2, u.ndim) if self._parity else ():
            u = torch.cat([u, self._parity * u.flip(dim)], dim)
        return self._modes.forward(u)

    def to_fields(self, state: Tensor) -> Frames:
        u = self._modes.inverse(state)
        for dim, size in enumerate(self._shape, -len(self._shape)):
            u = u.narrow(dim, 0, size)
        return u

    def is_resolved(self, state: Tensor, duration: float) -> Bool[Tensor, " batch"]:
        energy = _energy(state)
        # What the modes that are left out would gain in that time counts too.
        dropped = self._products(state) * (1 - self._kept) / (self._linear.abs() + 1 / duration)
        tail = (energy * self._tail + _energy(dropped)).flatten(2).sum(2)
        variance = (energy * self._variance).flatten(2).sum(2)
        # A field that has evened out holds rounding alone.
        return (tail <= _TAIL * variance + 1e-12 * energy.flatten(1).sum(1, True)).all(1)

    def step_rate(self, state: Tensor) -> PerTrajectory:
        lifted = self.to_fields(state[:, :, None] * self._lift)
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
        # The other terms must follow the changes that the linear ones make, which are exact.
        energy = (_energy(state) * self._variance).flatten(1)
        pace = (energy * self._linear.abs().flatten(1)).sum(1) / energy.sum(1).clamp(min=1e-30)
        rate = torch.where(rate == 0, 0, rate + 2 * pace.to(rate))
        # Powers of two keep the step sizes few.
        return rate.log2().ceil().exp2()

    def step(self, state: Tensor, dt: Tensor) -> Tensor:
        dt = dt.real.flatten()
        if (changed := (dt - self._dt).abs() > 8 * torch.finfo(dt.dtype).eps * dt).any():
            self._dt[changed] = dt[changed]
            self._weights[changed] = _weights(self._linear[changed], dt[changed]).to(state.dtype)
        whole, half, reach, first, middle, last = self._weights.unbind(1)
        midway, at_start = half * state, self._nonlinear(state)
        a = torch.addcmul(midway, reach, at_start)
        at_a = self._nonlinear(a)
        at_b = self._nonlinear(torch.addcmul(midway, reach, at_a))
        at_c = self._nonlinear(torch.addcmul(half * a, reach, 2 * at_b - at_start))
        return whole * state + first * at_start + middle * (at_a + at_b) + last * at_c

    def _nonlinear(self, state: Tensor) -> Tensor:
        return self._products(state) * self._kept

    def _products(self, state: Tensor) -> Tensor:
        lifted = self.to_fields(state[:, :, None] * self._lift)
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
        return self.to_state(total)


def sound_solutions(
    equations: Sequence[Terms], grid: Grid, u0: Frames, times: Sequence[float], first: int
) -> tuple[Tensor, Float[Tensor, "sound time field *grid"]]:
    """Which stay bounded and resolved at all `times`, and their frames from number `first` on."""
    scheme, alive = TermsScheme(equations, grid, u0), torch.arange(len(u0), device=u0.device)
    state, frames = scheme.to_state(u0), u0.new_empty(len(u0), len(times) - first, *u0.shape[1:])
    limits = equations[0].most_growth * largest(u0.abs()).clamp(min=1)
    for number, (start, stop) in enumerate(pairwise([times[0], *times])):
        state = advance(scheme, state, stop - start, equations[0].most_steps) if number else state
        u = scheme.to_fields(state)
        if number >= first:
            frames[alive, number - first] = u
        bounded = largest(u.abs()) <= limits[alive]
        if not (sound := bounded & scheme.is_resolved(state, times[-1] - times[-2])).all():
            scheme, state, alive = scheme.restricted(sound), state[sound], alive[sound]
        if not len(alive):
            break
    return alive, frames[alive]


def _tabulated(
    equations: Sequence[Terms], grid: Grid, fields: int
) -> tuple[dict[str, np.ndarray], list[tuple[int, ...]]]:
    """Each kind's coefficients [batch, field, axis or monomial], and the monomials' factors."""
    names = sorted({term.detail for term in equations[0].terms() if term.kind == "reaction"})
    columns = dict.fromkeys(ORDERS, grid.axes) | {"reaction": tuple(names)}
    table = {kind: np.zeros((len(equations), fields, len(of))) for kind, of in columns.items()}
    for row, equation in enumerate(equations):
        for field, kind, detail, value in equation.terms():
            column = columns[kind].index(detail) if detail else slice(None)
            table[kind][row, FIELDS.index(field) if field else slice(None), column] += value
    return table, [tuple(map(FIELDS.index, name.strip("1"))) for name in names]


def _weights(linear: Tensor, dt: Tensor) -> Tensor:
    """Cox and Matthews', [batch, 6, field, ...]. Near 0 they cancel, and a series serves."""
    dt = dt.double().view(-1, *[1] * (linear.ndim - 1))
    z = dt * linear
    # The floor keeps the most damped modes out of denormal numbers, which are slow.
    half = torch.polar((z.real / 2).clamp(min=-15).exp(), z.imag / 2)
    whole, small = half * half, z.abs() < 0.02
    inverse = torch.where(small, 1, z).reciprocal()
    third = (((whole - 1) * inverse - 1) * inverse - 0.5) * inverse
    third = torch.where(small, 1 / 6 + z * (1 / 24 + z * (1 / 120 + z / 720)), third)
    second = 0.5 + z * third
    first = 1 + z * second
    reach = torch.where(small, first / (half + 1), (half - 1) * inverse)
    rest = reach, first - 3 * second + 4 * third, 2 * second - 4 * third, 4 * third - second
    return torch.stack([whole, half, *(dt * weight for weight in rest)], 1)


def _energy(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()
