"""Each solver's time for a trajectory beside another program's, at equal accuracy on one core.

    python -m benchmarks solver_speed [CASE]...

The problems and their solutions are those of tests/oracles. The other program may take longer
steps, or for Clawpack half the grid, until its error is ours; its time is interpolated there.
Compilation is not counted, and solvers that can take a batch take the one that `generate` would.
"""

import json
import math
import os
import sys
from functools import partial
from pathlib import Path

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import numpy as np

import pdeloom
from benchmarks.common.search import time_until
from benchmarks.common.steps import seconds_each
from benchmarks.rivals import solvers as rivals
from pdeloom.base.threads import one_thread

ORACLES = Path(__file__).resolve().parents[1] / "tests/oracles"
CASES = {
    "ns_vorticity": ("ns_vorticity", "jax-cfd", rivals.jax_cfd_spectral),
    "kolmogorov": ("incompressible", "jax-cfd", rivals.jax_cfd_staggered),
    "kuramoto_sivashinsky": ("kuramoto_sivashinsky", "exponax", rivals.exponax_line),
    "reaction_diffusion": ("reaction_diffusion", "py-pde", rivals.py_pde),
    "burgers_shock": ("burgers", "Clawpack", partial(rivals.clawpack, "burgers_2D")),
    "shallow_water": (
        "shallow_water",
        "Clawpack",
        partial(rivals.clawpack, "shallow_roe_with_efix_2D"),
    ),
    "compressible": ("compressible", "Clawpack", partial(rivals.clawpack, "euler_4wave_2D")),
}
# Errors this small, or within this factor of ours, count as equal.
NEGLIGIBLE, EQUAL = 1e-4, 1.05


def pair(case: str) -> dict[str, float | str]:
    equation, program, settings = CASES[case]
    oracle = np.load(ORACLES / f"{case}.npz")
    meta, start, truth = json.loads(str(oracle["meta"])), oracle["u"][0], oracle["u"][-1]
    duration, batch = float(oracle["t"][-1]), max(1, (1 << 16) // start.size)
    problem = rivals.Problem(start, duration, meta["domain"], meta["coefficients"], batch)
    # Clawpack's cases are judged on the coarser of its grids.
    judged = rivals.halved(truth) if program == "Clawpack" else truth

    def ours() -> np.ndarray:
        starts = np.stack([start] * batch, dtype=np.float32)
        frames = pdeloom.solve(
            equation, starts, [0, duration], meta["domain"], **problem.coefficients
        )
        return frames[0, -1]

    def measured(setting: rivals.Setting) -> tuple[float, float]:
        last = setting.solve()
        last = last if last.shape == judged.shape else rivals.halved(last)
        error = np.nan_to_num(np.linalg.norm(last - judged) / np.linalg.norm(judged), nan=1e9)
        return seconds_each({"": setting.solve}, 3)[""] / setting.trajectories, float(error)

    with one_thread():
        seconds, error = measured(rivals.Setting(ours, batch))
    goal, curve = max(EQUAL * error, NEGLIGIBLE), []
    for setting in settings(problem):
        curve.append(measured(setting))
        if curve[-1][1] <= goal:
            break
    # A setting that blew up says nothing of the ones between it and the next.
    stable = [point for point in curve if point[1] < 1] or [(math.nan, math.nan)]
    theirs = time_until(stable, goal) or stable[-1][0]
    figures = {"error": error, "seconds": seconds, "theirs": theirs, "ratio": seconds / theirs}
    return {"case": case, "program": program, **figures, "their_curve": str(curve)}


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(json.dumps(pair(name)), flush=True)
