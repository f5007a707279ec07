"""Which solver a hybrid runs, and its step from one normalised frame to the next."""

import inspect
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Literal, Self

import numpy as np
import torch
from jaxtyping import Float
from pydantic import PositiveInt, model_validator
from torch import Tensor

from pdeloom.base.constants import constant
from pdeloom.base.errors import RunError, UsageError
from pdeloom.base.settings import Settings
from pdeloom.base.source_code import REFERENCE, users_object
from pdeloom.fields.coarsening import check_factor, coarsen_description
from pdeloom.fields.description import Description, Grid
from pdeloom.fields.resampling import resample
from pdeloom.models.interface import Context
from pdeloom.models.wrappers.nesting import physical_fields
from pdeloom.solvers.equation import Equation, Frames, Scheme, advance, advance_fixed_steps
from pdeloom.solvers.registry import find_system, grid_for

# For one frame. A state that needs more has blown up.
_MOST_STEPS = 10_000


class SolverSettings(Settings):
    equation: str | None = None
    """A built-in equation. Without this or `function`, it is the one that generated the data."""
    coefficients: dict[str, Any] = {}  # noqa: RUF012
    """The equation's coefficients, where they are not the data's."""
    function: str | None = None
    """Your own solver, as `module:function`."""
    arrays: Literal["numpy", "torch"] = "numpy"
    """What that function takes and returns."""
    factor: PositiveInt = 1
    """The solver works on the model's grid coarsened by this."""
    substeps: PositiveInt | None = None
    """The solver's steps in a frame. With null, as many as each state needs."""
    gradients: bool = True
    """Train through the solver. A trained model always passes gradients through it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.function and (self.equation or self.substeps):
            raise ValueError("a function takes its own steps. Leave out equation and substeps.")
        if self.function and not REFERENCE.fullmatch(self.function):
            raise ValueError(f"write the function as my_package.module:step, not {self.function}.")
        return self


class Solver:
    """For one source. Latents, and fields that the equation lacks, stay as they are."""

    def __init__(self, settings: SolverSettings, source: Description) -> None:
        self._settings, self._source = settings, physical_fields(source)
        check_factor(self._source, settings.factor)
        self._advance = (_Function if settings.function else _Equation)(settings, self._source)

    def __call__(self, frame: Float[Tensor, "batch field *grid"], context: Context) -> Tensor:
        source, factor, count = self._source, self._settings.factor, len(self._source.fields)
        assert context.units is not None
        mean, scale, _ = context.units
        with torch.autocast(frame.device.type, enabled=False):
            before = source.physical(torch.addcmul(mean, frame[:, :count], scale))
            before = resample(before, source, 1, factor)
            # What is too fine for the solver's grid is carried along unchanged.
            change = resample(self._advance(before, context) - before, source, factor, 1)
            solved = frame[:, :count] + change.to(frame.dtype) / scale
        return solved if count == frame.shape[1] else torch.cat([solved, frame[:, count:]], 1)


def _inputs(context: Context, source: Description, factor: int) -> Iterator[tuple[str, Tensor]]:
    """In physical units on the solver's grid, and at the start of the step."""
    for place, (name, part) in enumerate(source.channels):
        if part in ("value", "start") and context.units and context.inputs is not None:
            given, values = (
                source.inputs[source.input_names.index(name)],
                context.inputs[..., place],
            )
            values = values if given.in_space else values.flatten(1)[:, 0]
            values = context.units.inputs[name](values)
            if given.in_space:
                values = resample(values[:, None], source.of_input(given), 1, factor)[:, 0]
            yield name, values


class _Equation:
    def __init__(self, settings: SolverSettings, source: Description) -> None:
        self._settings, self._source = settings, source
        if not (name := settings.equation or source.equation):
            raise UsageError(
                f"'{source.name}' names no equation for the hybrid to solve. Set "
                "model.solver.equation, or model.solver.function to your own, as my_module:step."
            )
        self._kind = find_system(name).equation
        self._equation = equation = self._with(source.coefficients)
        self._given = [one.name for one in source.inputs if self._takes(one.name)]
        self._places = _places(equation, source)
        _check_fit(equation, source, self._given)
        stated = {*source.coefficients, *settings.coefficients, *self._given}
        lost = [key for key, value in equation if isinstance(value, float) and key not in stated]
        if lost and not settings.equation:
            raise UsageError(
                f"'{source.name}' does not say its {' or '.join(lost)}. Give the solver a typical "
                f"value, as model.solver.coefficients.{lost[0]}=..."
            )
        coarse = coarsen_description(source, settings.factor).grid
        self._grid = grid_for(equation, coarse.shape, coarse.domain)

    def __call__(self, frame: Frames, context: Context) -> Frames:
        settings, source, equation = self._settings, self._source, self._equation
        if context.description.coefficients != source.coefficients:
            equation = self._with(context.description.coefficients)
        u = frame if self._places is None else frame[:, self._places]
        if given := {k: v for k, v in _inputs(context, source, 1) if k in self._given}:
            scheme = equation.discretise(self._grid, u, given)
        else:
            scheme = copy(_scheme(equation, self._grid, u.device, u.dtype))
        state = scheme.to_state(u)
        if settings.substeps:
            state = advance_fixed_steps(scheme, state, source.dt, settings.substeps)
        else:
            state = advance(scheme, state, source.dt, _MOST_STEPS)
        u = scheme.to_fields(state)
        if self._places is None:
            return u
        return frame.index_copy(1, torch.tensor(self._places, device=u.device), u)

    def _takes(self, name: str) -> bool:
        return isinstance(dict(self._equation).get(name), float)

    def _with(self, stated: dict[str, float]) -> Equation:
        """The config's coefficients come before the data's. An input's stands in for its values."""
        source, kind = self._source, self._kind
        own = kind.name == source.equation
        known = {**dict.fromkeys(source.input_names, 2.0), **stated, **source.options}
        known = {
            k: v for k, v in known.items() if k in kind.model_fields or (own and kind.discards)
        }
        return kind.parse(known | self._settings.coefficients, "model.solver.coefficients")


@constant
def _scheme(equation: Equation, grid: Grid, device: torch.device, dtype: torch.dtype) -> Scheme:
    return equation.discretise(grid, torch.zeros(1, device=device, dtype=dtype), {})


def _places(equation: Equation, source: Description) -> list[int] | None:
    """Of the equation's fields among the source's: by name, or else in order. None if they are."""
    wanted, held = tuple(field.name for field in equation.fields), source.field_names
    if set(wanted) <= set(held) and wanted != held:
        return [held.index(name) for name in wanted]
    if len(wanted) != len(held):
        raise UsageError(
            f"{equation.name} solves for {', '.join(wanted)}, and '{source.name}' has "
            f"{', '.join(held)}. Store all of the equation's fields, or leave this source out."
        )
    return None


def _check_fit(equation: Equation, source: Description, given: list[str]) -> None:
    grid, ends = source.grid, {equation.boundary, "unknown"}
    in_space = [one.name for one in source.inputs if one.in_space and one.name in given]
    problems = {
        f"does not say its {' or '.join(source.unstated)} (import it with --dt and --domain)": (
            source.unstated
        ),
        "has masked points": source.masked,
        "is not on an even grid": not grid.is_even,
        f"has the boundary {list(grid.boundary)}": not ends >= set(grid.boundary),
        f"has a {', '.join(in_space)} that varies in space": in_space,
    }
    for problem in (problem for problem, holds in problems.items() if holds):
        raise UsageError(
            f"The solver of {equation.name} does not fit '{source.name}', which {problem}. "
            "Name a solver of your own as model.solver.function."
        )


class _Function:
    def __init__(self, settings: SolverSettings, source: Description) -> None:
        self._settings, self._source, reference = settings, source, str(settings.function)
        found = users_object(reference)
        self._function: Callable[..., Any] = found
        offered = {*source.input_names, *source.coefficients, *settings.coefficients}
        spec = inspect.signature(found).parameters
        takes_any = any(one.kind == one.VAR_KEYWORD for one in spec.values())
        self._names = offered if takes_any else (offered & spec.keys()) | {*settings.coefficients}
        try:
            inspect.signature(found).bind("u", "dt", **dict.fromkeys(self._names))
        except TypeError as error:
            raise UsageError(
                f"{reference} cannot be called with u, dt and what '{source.name}' offers "
                f"({', '.join(sorted(offered)) or 'nothing more'}): {error}. Mend its signature, "
                "or set model.solver.coefficients."
            ) from None

    def __call__(self, frame: Frames, context: Context) -> Frames:
        settings, source = self._settings, self._source
        inputs = {k: v.to(frame.dtype) for k, v in _inputs(context, source, settings.factor)}
        given: dict[str, Any] = context.description.coefficients | settings.coefficients | inputs
        given = {name: value for name, value in given.items() if name in self._names}
        if settings.arrays == "torch":
            result = self._function(frame, source.dt, **given)
        elif frame.requires_grad or any(values.requires_grad for values in inputs.values()):
            raise UsageError(
                f"No gradient can pass through {settings.function}, which works on NumPy arrays. "
                "Write it in torch, and train with model.solver.arrays=torch."
            )
        else:
            given |= {k: v.cpu().numpy().copy() for k, v in inputs.items() if k in given}
            result = self._function(frame.cpu().numpy().copy(), source.dt, **given)
            result = torch.from_numpy(np.array(result, float))
        if result.shape != frame.shape:
            raise RunError(
                f"{settings.function} returned the shape {list(result.shape)}. It must return "
                f"the next frames, as [batch, field, ...] = {list(frame.shape)}."
            )
        return result.to(frame)
