import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pdeloom import UsageError, solve
from pdeloom.base.errors import RunError
from pdeloom.fields.operators import divergence
from pdeloom.solvers import registry
from pdeloom.solvers.registry import grid_for

SYSTEMS = {name: one for name, one in registry.SYSTEMS.items() if not one.equation.discards}
RESTING = {"shallow_water": [1, 0, 0], "compressible": [1, 0, 0, 3]}
shapes = st.tuples(st.integers(4, 13), st.integers(4, 13))


def noisy(name, shape, size=0.1, seed=0):
    fields = SYSTEMS[name].equation.fields
    shape = shape[: len(fields[0].offset)]
    rest = np.reshape(RESTING.get(name, [0] * len(fields)), (-1, *[1] * len(shape)))
    return rest + size * np.random.default_rng(seed).uniform(-1, 1, (len(fields), *shape))


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_trajectory_does_not_depend_on_the_rest_of_its_batch(name):
    sizes = (0.01, 0.6, 0.2) if name in RESTING else (0.01, 12, 3)
    batch = np.stack([noisy(name, (16, 12), size, seed) for seed, size in enumerate(sizes)])
    times = [0, 0.11, 0.4]
    together = solve(name, batch, times)
    assert_array_equal(together[:, 0], batch)
    assert_allclose(together, [solve(name, u0, times) for u0 in batch], rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    "name", [name for name, system in SYSTEMS.items() if system.equation.fields[0].conserved]
)
@settings(max_examples=8)
@given(shape=shapes, seed=st.integers(0, 99))
def test_conserved_fields_keep_their_totals(name, shape, seed):
    result = solve(name, noisy(name, shape, 0.4, seed), [0, 0.2])
    before, after = result.reshape(*result.shape[:2], -1).mean(-1)
    assert_allclose(after, before, atol=1e-13)


@given(shape=shapes, width=st.floats(1, 9), limiter=st.booleans())
def test_incompressible_flow_loses_any_divergence(shape, width, limiter):
    u0 = torch.from_numpy(noisy("incompressible", shape, 1))
    result = solve("incompressible", u0, [0, 0.2], [[0, width], [0, 3]], limiter=limiter)
    assert divergence(result[1], (width / shape[0], 3 / shape[1])).abs().max() < 1e-12


@given(shape=shapes, seed=st.integers(0, 99))
def test_burgers_makes_no_new_extremes(shape, seed):
    u0 = noisy("burgers", shape, 2, seed)
    result = solve("burgers", u0, [0, 0.3])[1]
    assert u0.min() <= result.min() <= result.max() <= u0.max()


@pytest.mark.parametrize("name", SYSTEMS)
def test_solvers_make_every_tensor_on_the_device_of_the_state(name):
    equation = SYSTEMS[name].equation()
    u0 = torch.from_numpy(noisy(name, (8, 8)))[None].float().to("meta")
    scheme = equation.discretise(grid_for(equation, u0.shape[2:]), u0, {})
    state = scheme.to_state(u0)
    result = scheme.to_fields(scheme.step(state, scheme.step_rate(state)))
    assert (result.device, result.dtype, result.shape) == (u0.device, u0.dtype, u0.shape)


def test_the_result_has_the_array_type_and_dtype_of_the_input():
    u0 = noisy("burgers", (8, 6))
    assert solve("burgers", u0, [0]).shape == (1, 1, 8, 6)
    assert solve("burgers", u0[:, ::-1].astype("f4"), [0, 1]).dtype == np.float32
    assert solve("burgers", np.ones((1, 4, 4), int), range(2)).dtype == np.float32
    assert solve("burgers", torch.from_numpy(u0), torch.arange(2)).dtype == torch.float64


@pytest.mark.parametrize("name", ["burgers", "reaction_diffusion", "kuramoto_sivashinsky"])
@pytest.mark.parametrize("size", [1e12, 1e30])
def test_a_solve_that_cannot_end_is_an_error(name, size):
    with pytest.raises(RunError, match="between t = 0 and 1"):
        solve(name, noisy(name, (8, 8), size).astype("f4"), [0, 1])


def test_an_overflow_in_the_last_step_is_an_error():
    with pytest.raises(RunError, match="blew up"):
        solve("burgers", noisy("burgers", (8, 8), 1e30).astype("f4"), [0, 1e-35])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"equation": "burger"}, "Did you mean 'burgers'"),
        ({"difusivity": 1}, "Did you mean 'diffusivity'"),
        ({"diffusivity": -1}, "greater than or equal to 0"),
        ({"u0": np.ones((8, 8))}, r"Give it as \[1, x, y\]"),
        ({"u0": np.ones((2, 8, 8))}, r"has the fields \['u'\]"),
        ({"u0": np.ones((1, 8, 2))}, "at least 4 points"),
        ({"u0": np.full((1, 8, 8), np.nan)}, "NaN"),
        ({"u0": np.ones((1, 8, 8), complex)}, "real numbers"),
        ({"times": [0, 1, 1]}, "increasing"),
        ({"times": 1.0}, "time of u0 first"),
        ({"domain": [0, 1]}, "per axis"),
        ({"domain": [[1, 0], [0, 1]]}, r"\[low, high\]"),
        ({"equation": "shallow_water", "u0": np.zeros((3, 8, 8))}, "dry cells"),
        ({"equation": "compressible", "u0": np.ones((4, 8, 8))}, "kinetic energy"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(UsageError, match=message):
        solve(**{"equation": "burgers", "u0": np.ones((1, 8, 8)), "times": [0, 1], **changes})
