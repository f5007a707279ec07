import json

import numpy as np
import pytest
import torch

import pdeloom
from pdeloom.base.errors import RunError, UsageError
from pdeloom.data.generation import generate
from pdeloom.data.recipe import Recipe
from tests.strict_device import DEVICE, strict_device
from tests.support import REPOSITORY

ORACLE = np.load(REPOSITORY / "tests/oracles/terms.npz")
CASES = json.loads(str(ORACLE["meta"]))
X = (np.arange(32) + 0.5) / 32


@pytest.mark.parametrize("name", CASES)
def test_every_term_agrees_with_exponax(name):
    (start, expected), case = ORACLE[name], CASES[name]
    domain = [[0, case["side"]]] * (start.ndim - 1)
    found = pdeloom.solve(
        case["equation"], start, [0, case["time"]], domain, **case["coefficients"]
    )
    assert np.linalg.norm(found[1] - expected) < 2e-3 * np.linalg.norm(expected - start)


@pytest.mark.parametrize(("walls", "wave"), [("no_flux", np.cos), ("zero", np.sin)])
def test_a_mode_between_walls_decays_at_its_own_rate(walls, wave):
    start = np.outer(wave(np.pi * X), wave(3 * np.pi * X))[None]
    terms = {"diffusion_x": 0.03, "diffusion_y": 0.01, "u_reaction_u": 0.5}
    found = pdeloom.solve("terms_2d", start, [0, 1], walls=walls, **terms)[1]
    np.testing.assert_allclose(found, start * np.exp(0.5 - 0.12 * np.pi**2), atol=1e-3)


def test_burgers_between_walls_follows_cole_and_hopf():
    def exact(time, nu=0.05):
        decay = np.exp(-nu * np.pi**2 * time)
        return 2 * nu * np.pi * decay * np.sin(np.pi * X) / (1.5 + decay * np.cos(np.pi * X))

    terms = {"walls": "zero", "diffusion": 0.05, "convection": 1}
    found = pdeloom.solve("terms_1d", exact(0)[None], [0, 1], **terms)
    np.testing.assert_allclose(found[1, 0], exact(1), atol=1e-4)


def test_a_batch_on_another_device_gives_what_each_does_alone():
    starts = torch.from_numpy(np.outer([0.1, 3], np.sin(2 * np.pi * X))[:, None])
    terms = {"walls": "zero", "diffusion": 0.1, "convection": 1, "u_reaction_uuu": -1}
    with strict_device():
        together = pdeloom.solve("terms_1d", starts.to(DEVICE), [0, 0.1], **terms).cpu()
    alone = [pdeloom.solve("terms_1d", start, [0, 0.1], **terms) for start in starts]
    np.testing.assert_allclose(together, alone, atol=1e-12)


def test_speed_and_length_scale_time_and_distance():
    start, terms = np.sin(2 * np.pi * X)[None], {"dispersion": 0.01, "convection": 0.3}
    plain = pdeloom.solve("terms_1d", start, [0, 0.5], **terms)
    scaled = pdeloom.solve("terms_1d", start, [0, 2], [[0, 3]], speed=0.25, length=3, **terms)
    np.testing.assert_allclose(scaled, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({}, "no term"),
        ({"difusion": 1}, "Did you mean 'diffusion'"),
        ({"reaction_uu": 1}, "with its field"),
        ({"advection_y": 1}, "may end in _x"),
        ({"dispersion": 1, "walls": "zero"}, "third boundary condition"),
        ({"diffusion": "fast"}, "valid number"),
    ],
)
def test_a_term_that_makes_no_sense_is_refused(terms, message):
    with pytest.raises(UsageError, match=message):
        pdeloom.solve("terms_1d", X[None], [0, 1], **terms)


def made(folder, coefficients, **settings):
    source = {"equation": "terms_1d", "coefficients": coefficients, "grid": [32], "dt": 0.25}
    source |= {"frames": 5, "train": 24, "initial": {"kinds": ["waves"]}, **settings}
    return generate(Recipe.parse({"name": "r", "sources": {"r": source}}, "test"), folder)


def test_each_trajectory_solves_the_terms_that_it_drew(tmp_path):
    drawn = {"advection": {"low": 0.1, "high": 1, "signed": True, "share": 0.6}}
    drawn |= {"v_reaction_u": [0.5, 2], "diffusion": 1e-3}
    dataset = made(tmp_path / "told", drawn)
    speeds = [one["advection"] for one in dataset.inputs()]
    assert min(speeds) < 0 < max(speeds)
    assert 0 in speeds
    for frames, own in zip(dataset.trajectories(), dataset.inputs(), strict=True):
        alone = pdeloom.solve("terms_1d", frames[0], [0, 1], diffusion=1e-3, **own)
        np.testing.assert_allclose(frames[-1], alone[-1], atol=3e-3)
    described = dataset.source("r").description
    assert [field.conserved for field in described.fields] == [True, False]
    hidden = made(tmp_path / "hidden", drawn, hidden=True, per_shard=5)
    assert not hidden.source("r").description.inputs
    np.testing.assert_allclose(list(hidden.trajectories()), list(dataset.trajectories()), atol=1e-5)


def test_unbounded_trajectories_are_resampled_and_counted(tmp_path, capfd):
    dataset = made(tmp_path, {"u_reaction_u": {"low": 0, "high": 5}})
    assert max(one["u_reaction_u"] for one in dataset.inputs()) < 3.5
    assert all(abs(u[-1]).max() <= 10 * max(1, abs(u[0]).max()) for u in dataset.trajectories())
    lost = dataset.source("r").source.origin["discarded"]
    assert f"{lost} of {lost + 24}" in capfd.readouterr().err
    assert 8 < lost < 60


def test_a_recipe_with_unresolved_shocks_fails_and_suggests_a_fix(tmp_path):
    with pytest.raises(RunError, match="Raise `refine`"):
        made(tmp_path, {"convection": 3}, train=2)
