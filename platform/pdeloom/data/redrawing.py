"""Trajectories of an equation made of terms. One that is unsound is drawn again."""

import math
from itertools import count
from typing import NamedTuple, cast

import numpy as np
import torch

from pdeloom.base.errors import RunError
from pdeloom.data.manifest import Split
from pdeloom.data.recipe import SourceRecipe
from pdeloom.fields.coarsening import coarsen
from pdeloom.solvers.equation import Given
from pdeloom.solvers.terms import Terms
from pdeloom.solvers.terms_scheme import sound_solutions

# A recipe fails once it has discarded this many for each that it has kept, and this many more.
_PATIENCE = 30


class Kept(NamedTuple):
    # [trajectory, time, field, x(, y)] on the stored grid.
    trajectories: np.ndarray
    parameters: list[dict[str, float]]
    discarded: int


def by_name(drawn: list[dict[str, float]]) -> Given:
    return {key: torch.tensor([own[key] for own in drawn], dtype=torch.float64) for key in drawn[0]}


def sound_trajectories(
    source: SourceRecipe, seed: int, split: Split, indices: range, device: str
) -> Kept:
    initial, fine, usual = source.initial_state(), source.solver_description(), source.pde()
    stored = [fine.field_names.index(name) for name in source.description().field_names]
    # In parts, so that an unsound trajectory is given up early.
    burn_in = np.linspace(0, source.start_time, math.ceil(source.start_time / source.dt), False)
    times, settings = [*burn_in.tolist(), *source.times], dict(usual)
    found: dict[int, tuple[np.ndarray, dict[str, float]]] = {}
    discarded = 0
    for attempt in map(str, count()):
        if not (missing := [index for index in indices if index not in found]):
            break
        if discarded > _PATIENCE * (len(found) + 1):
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
        rows, frames = sound_solutions(
            cast(Terms, usual), fine.grid, u0, times, len(burn_in), by_name(drawn)
        )
        for row, own in zip(rows.tolist(), frames, strict=True):
            values = coarsen(own, fine, source.refine)[:, stored].cpu().numpy()
            found[missing[row]] = values, drawn[row]
        discarded += len(missing) - len(rows)
    trajectories, parameters = zip(*(found[index] for index in indices), strict=True)
    return Kept(np.stack(trajectories), list(parameters), discarded)
