import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pdeloom import RunError, UsageError, solve
from pdeloom.data.generation import generate
from pdeloom.data.recipe import Recipe, read_recipe
from pdeloom.solvers import equation
from pdeloom.solvers.resolution import spectral_tail
from tests.support import describe

FEW = {"train": 2, "validation": 0, "test": 0}


def recipe(**source):
    return Recipe.parse({"name": "r", "sources": {"a": FEW | source}}, "test")


def ks(*settings):
    few = [f"{key}={count}" for key, count in FEW.items()]
    return [f"sources.ks.{one}" for one in (*few, *settings)]


@given(st.floats(0.1, 3), st.floats(-100, 100), st.floats(1e-6, 1e6), st.booleans())
def test_the_spectral_tail_is_the_high_wavenumber_fraction_of_the_variance(
    short, level, unit, walls
):
    grid = describe("a", (32, 8), boundary="wall" if walls else "periodic").grid
    x = torch.from_numpy(grid.positions(0, 0.5))[:, None].expand(32, 8)
    # Between walls, half a period fits too.
    u = torch.cos((2 - walls) * torch.pi * x) + short * torch.cos(24 * torch.pi * x)
    found = spectral_tail(unit * (level + u)[None, None], grid).item()
    assert found == pytest.approx(short**2 / (1 + short**2), rel=1e-3)


def test_rounding_noise_on_a_uniform_state_is_not_a_spectral_tail():
    u = 3 + 3e-7 * torch.randn(1, 1, 16, generator=torch.Generator().manual_seed(0))
    assert spectral_tail(torch.cat([u, 0 * u]), describe("a", (16,)).grid).max() < 1e-5


@pytest.mark.parametrize("grid", [32, 128, 192])
def test_an_unresolved_recipe_is_refused_before_its_first_frame(grid, tmp_path):
    with pytest.raises(UsageError, match=rf"'ks'.*resolved on {grid} .*t = 0 and 150.*`refine`"):
        generate(read_recipe("ks-quick", ks(f"grid=[{grid}]")), tmp_path / "data")
    assert not list(tmp_path.rglob("*.arrow"))


def test_a_refused_recipe_succeeds_in_the_same_folder_once_refined(tmp_path):
    with pytest.raises(UsageError, match="Double `refine`"):
        generate(read_recipe("ks-quick", ks("grid=[128]")), tmp_path / "data")
    dataset = generate(read_recipe("ks-quick", ks("grid=[128]", "refine=2")), tmp_path / "data")
    # The attractor's root mean square is about 1.3.
    assert 1.1 < np.std(dataset.trajectories()[0]) < 1.4


def test_a_coarse_recipe_of_an_equation_that_stays_bounded_is_solved(tmp_path):
    source = recipe(equation="reaction_diffusion", grid=[8, 6], dt=0.5, frames=8)
    assert np.abs(generate(source, tmp_path / "data").trajectories()[0]).max() < 2


def test_a_solve_whose_steps_collapse_is_stopped(monkeypatch):
    monkeypatch.setattr(equation, "_SHRINKAGE", 30)
    u0 = np.sin(2 * np.pi * np.arange(128) / 128)[None] + np.cos(np.pi * np.arange(128) / 32)
    with pytest.raises(RunError, match=r"time step fell below 1/30 .* finer grid"):
        solve("kuramoto_sivashinsky", u0, [0, 150])
