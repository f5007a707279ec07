"""Rejection sampling of `terms_*` trajectories that blow up or are under-resolved."""

import math
from itertools import count
from typing import NamedTuple, cast

import numpy as np
import torch

from pdeloom.base.errors import RunError
from pdeloom.data.manifest import Split
from pdeloom.data.recipe import SourceRecipe
from pdeloom.fields.coarsening import coarsen
from pdeloom.solvers.equation import CoefficientTensors
from pdeloom.solvers.terms import Terms
from pdeloom.solvers.terms_scheme import stable_solutions

# A recipe fails once the rejections exceed this many times (accepted trajectories + 1).
_MAX_REJECTIONS = 30


class Accepted(NamedTuple):
    # [trajectory, time, field, x(, y)] on the stored grid.
    trajectories: np.ndarray
    parameters: list[dict[str, float]]
    discarded: int


def by_name(drawn: list[dict[str, float]]) -> CoefficientTensors:
    return {key: torch.tensor([own[key] for own in drawn], dtype=torch.float64) for key in drawn[0]}


def stable_trajectories(
    source: SourceRecipe, seed: int, split: Split, indices: range, device: str
) -> Accepted:
    initial, fine, usual = source.initial_state(), source.solver_description(), source.pde()
    stored = [fine.field_names.index(name) for name in source.description().field_names]
    # The burn-in is solved in intervals, so that an unstable trajectory is rejected early.
    burn_in = np.linspace(0, source.start_time, math.ceil(source.start_time / source.dt), False)
    times, settings = [*burn_in.tolist(), *source.times], dict(usual)
    found: dict[int, tuple[np.ndarray, dict[str, float]]] = {}
    discarded = 0
    for attempt in map(str, count()):
        if not (missing := [index for index in indices if index not in found]):
            break
        if discarded > _MAX_REJECTIONS * (len(found) + 1):
            raise RunError(
                f"{discarded} of {discarded + len(found)} blew up or were not resolved. Raise "
                "`refine` or a diffusion, or start from longer waves of less amplitude. If the "
                "solution should grow, raise coefficients.most_growth."
            )
        drawn = source.parameters(seed, split, missing, attempt)
        equations = [usual.model_validate(settings | own) for own in drawn]
        states = [
            initial.draw(source.random(seed, split, index, attempt), equation, fine.grid)
            for index, equation in zip(missing, equations, strict=True)
        ]
        u0 = torch.from_numpy(np.stack(states, dtype=np.float32)).to(device)
        rows, frames = stable_solutions(
            cast(Terms, usual), fine.grid, u0, times, len(burn_in), by_name(drawn)
        )
        for row, own in zip(rows.tolist(), frames, strict=True):
            values = coarsen(own, fine, source.refine)[:, stored].cpu().numpy()
            found[missing[row]] = values, drawn[row]
        discarded += len(missing) - len(rows)
    trajectories, parameters = zip(*(found[index] for index in indices), strict=True)
    return Accepted(np.stack(trajectories), list(parameters), discarded)
