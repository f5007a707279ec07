"""Other programs' solvers. Each yields its settings from the cheapest to the most accurate.

A setting is a function that solves a whole batch, and returns the last frame of the first.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import exponax
import jax
import jax.numpy as jnp
import numpy as np
import pde
from jax_cfd import base as cfd
from jax_cfd import spectral

logging.disable(logging.INFO)


class Problem(NamedTuple):
    start: np.ndarray
    duration: float
    domain: list[list[float]]
    coefficients: dict[str, float]
    # How many copies a batched solver takes at once.
    batch: int


class Setting(NamedTuple):
    solve: Callable[[], np.ndarray]
    trajectories: int


def _jitted(problem: Problem, last_frame: Callable[[Any], Any]) -> Setting:
    batch = jnp.asarray(np.stack([problem.start] * problem.batch), jnp.float32)
    compiled = jax.jit(jax.vmap(last_frame))
    return Setting(lambda: np.asarray(compiled(batch))[0], problem.batch)


def exponax_line(problem: Problem) -> Iterator[Setting]:
    (low, high), points = problem.domain[0], problem.start.shape[-1]
    for steps in (25, 50, 100, 200):
        stepper = exponax.stepper.KuramotoSivashinskyConservative(
            1, high - low, points, problem.duration / steps, order=4
        )
        yield _jitted(problem, exponax.repeat(stepper, steps))


def jax_cfd_spectral(problem: Problem) -> Iterator[Setting]:
    grid = cfd.grids.Grid(problem.start.shape[1:], domain=problem.domain)
    angle = 2 * np.pi * sum(grid.mesh((0, 0)))
    amplitude = problem.coefficients["forcing_amplitude"]
    forcing = jnp.fft.rfftn(amplitude * (jnp.sin(angle) + jnp.cos(angle)))

    class Forced(spectral.equations.NavierStokes2D):
        def explicit_terms(self, vorticity_hat: Any) -> Any:
            return super().explicit_terms(vorticity_hat) + forcing

    def last_frame(steps: int, w: Any) -> Any:
        equation = Forced(problem.coefficients["viscosity"], grid)
        step = spectral.time_stepping.crank_nicolson_rk4(equation, problem.duration / steps)
        return jnp.fft.irfftn(cfd.funcutils.repeated(step, steps)(jnp.fft.rfftn(w[0])))[None]

    return (_jitted(problem, partial(last_frame, steps)) for steps in (15, 22, 33, 50, 100))


def jax_cfd_staggered(problem: Problem) -> Iterator[Setting]:
    """With central fluxes and RK4, which are closer than its default at any cost."""
    grid, c = cfd.grids.Grid(problem.start.shape[1:], domain=problem.domain), problem.coefficients
    stirring = cfd.forcings.kolmogorov_forcing(
        grid, c["forcing_amplitude"], c["forcing_wavenumber"]
    )
    ends = cfd.boundaries.periodic_boundary_conditions(2)

    def forcing(velocity: Any) -> Any:
        pairs = zip(stirring(velocity), velocity, strict=True)
        return tuple(push - c["drag"] * component.array for push, component in pairs)

    def last_frame(steps: int, u: Any) -> Any:
        step = cfd.equations.semi_implicit_navier_stokes(
            1.0,
            c["viscosity"],
            problem.duration / steps,
            grid,
            convect=cfd.advection.convect_linear,
            pressure_solve=partial(cfd.pressure.solve_fast_diag, implementation="rfft"),
            forcing=forcing,
            time_stepper=cfd.time_stepping.classic_rk4,
        )
        velocity = tuple(
            cfd.grids.GridVariable(cfd.grids.GridArray(one, offset, grid), ends)
            for one, offset in zip(u, grid.cell_faces, strict=True)
        )
        return jnp.stack([one.data for one in cfd.funcutils.repeated(step, steps)(velocity)])

    return (_jitted(problem, partial(last_frame, steps)) for steps in (9, 13, 20, 30, 45))


def py_pde(problem: Problem) -> Iterator[Setting]:
    """SciPy's RK45 on its NumPy operators."""
    grid, c = pde.CartesianGrid(problem.domain, problem.start.shape[1:]), problem.coefficients

    class FitzHughNagumo(pde.PDEBase):
        def evolution_rate(self, state: Any, t: float = 0) -> Any:
            u, v = state
            of_u = u - u**3 - c["k"] - v + c["D1"] * u.laplace({"derivative": 0})
            return pde.FieldCollection([of_u, u - v + c["D2"] * v.laplace({"derivative": 0})])

    def solve(rtol: float) -> np.ndarray:
        state = pde.FieldCollection([pde.ScalarField(grid, one) for one in problem.start])
        settings = {"solver": "scipy", "backend": "numpy", "tracker": None, "rtol": rtol}
        return FitzHughNagumo().solve(state, problem.duration, **settings).data

    return (Setting(partial(solve, rtol), 1) for rtol in (1e-2, 1e-3, 1e-4))


def clawpack(kernel: str, problem: Problem) -> Iterator[Setting]:
    """On half the grid and on the whole, with the settings that made the oracles."""
    # Importing it writes a log file into the current folder.
    with TemporaryDirectory() as scratch, chdir(scratch):
        from clawpack import pyclaw, riemann
    c, is_water = problem.coefficients, kernel.startswith("shallow")

    def solve(start: np.ndarray) -> np.ndarray:
        solver = pyclaw.ClawSolver2D(getattr(riemann, kernel))
        solver.limiters = pyclaw.limiters.tvd.MC
        solver.dimensional_split, solver.transverse_waves = not kernel.startswith("euler"), 2
        solver.all_bcs = pyclaw.BC.extrap if is_water else pyclaw.BC.periodic
        domain = pyclaw.Domain(*zip(*problem.domain, strict=True), start.shape[1:])
        solution = pyclaw.Solution(pyclaw.State(domain, len(start)), domain)
        solution.state.q[:] = start
        constants = {"grav": c.get("gravity"), "gamma": c.get("gamma"), "efix": True}
        solution.state.problem_data.update(constants)
        solver.dt = solver.dt_initial = 1e-3
        solver.setup(solution)
        solver.evolve_to_time(solution, problem.duration)
        return solution.state.q

    return (Setting(partial(solve, u), 1) for u in (halved(problem.start), problem.start))


def halved(cells: np.ndarray) -> np.ndarray:
    return cells.reshape(len(cells), cells.shape[1] // 2, 2, -1, 2).mean((2, 4))
