import numpy as np
import pytest
import torch

import pdeloom
from pdeloom.base.storage import Location
from pdeloom.data.generation import generate
from pdeloom.data.recipe import read_recipe
from pdeloom.data.writer import write_arrays
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.saving import save_emulator
from pdeloom.fields.description import Input
from pdeloom.training.local import train_here
from tests.models.hre_support import dataset_of, staggered
from tests.models.test_hre import departures
from tests.support import describe, last_checkpoint, make_plan, waves

CORRECTION = {"type": "munet", "factor": 1, "processor": {"widths": [8]}}


def hybrid(folder, dataset, solver=None, correction=CORRECTION, **settings):
    model = {"type": "hybrid", "solver": solver or {}, "correction": correction}
    return make_plan(folder, dataset, **{"model": model, "history": 1} | settings)


def model_of(plan):
    last = last_checkpoint(plan)
    return Emulator.with_weights(last.model_config, last.weights)


@pytest.fixture(scope="module")
def vorticity(tmp_path_factory):
    recipe = read_recipe("ns-1e-3-quick")
    ((name, source),) = recipe.sources.items()
    small = source.replace(
        grid=(16, 16), refine=2, frames=6, train=8, validation=2, test=2, long=None
    )
    folder = Location.of(tmp_path_factory.mktemp("vorticity"))
    return generate(recipe.replace(sources={name: small}), folder)


@pytest.fixture(scope="module")
def decaying(tmp_path_factory):
    """u' = -rate u, with a rate for each trajectory."""
    source = describe("a", (8,), inputs=[Input(name="rate")])
    rates = np.linspace(0.5, 2, 8)
    runs = waves(source, 8, 1) * np.exp(-np.outer(rates, 0.1 * np.arange(6)))[..., None, None]
    splits = {"train": runs[:6], "validation": runs[6:7], "test": runs[7:]}
    return write_arrays(
        tmp_path_factory.mktemp("decay"), [(source, splits)], inputs={"rate": rates}
    )


@pytest.mark.parametrize("gradients", [True, False])
def test_it_starts_as_the_datas_solver_and_makes_up_for_a_wrong_viscosity(
    vorticity, tmp_path, gradients
):
    settings = {"steps": 60, "optimizer": {"type": "muon", "lr": 1e-2}, "relative_noise": 0}
    solver = {"gradients": gradients, "coefficients": {"viscosity": 4e-3}}
    plan = hybrid(tmp_path, vorticity, solver, stages=[{"rollout": 2}], **settings)
    truth, (reader,) = np.stack(vorticity.trajectories(split="train")), vorticity.sources.values()
    source = reader.description
    solved = pdeloom.solve(source.equation, truth[0, 0], source.dt * np.arange(6), viscosity=4e-3)
    untrained = model_of(plan).rollout(truth[:, :1], 5)
    np.testing.assert_allclose(untrained[0], solved[-5:], atol=1e-3 * truth.std())
    train_here(plan)
    trained = model_of(plan).rollout(truth[:, :1], 5)
    assert np.std(trained - truth[:, 1:]) < 0.9 * np.std(untrained - truth[:, 1:])


def test_a_numpy_function_gets_the_parameters_and_loads_only_when_allowed(decaying, tmp_path):
    plan = hybrid(tmp_path, decaying, {"function": "tests.models.solvers:decay"})
    start = decaying.trajectories(split="test")[0][:1]
    found = model_of(plan).rollout(start, 3, inputs={"rate": 1.25})
    np.testing.assert_allclose(found[-1], start[0] * np.exp(-1.25 * 0.3), atol=1e-5)
    train_here(plan)
    save_emulator(model_of(plan), Location.of(tmp_path / "model"))
    with pytest.raises(pdeloom.UsageError, match="allow"):
        pdeloom.load(tmp_path / "model")
    model = pdeloom.load(tmp_path / "model", allow_import="tests.models.solvers")
    with pytest.raises(pdeloom.UsageError, match="No gradient can pass"):
        model.rollout(torch.tensor(start, requires_grad=True), 1, inputs={"rate": 1})


def test_an_equation_named_for_imported_data_takes_their_parameter(tmp_path):
    source = describe("a", (32, 4), "uv", inputs=[Input(name="diffusivity")])
    runs = waves(source, 4, 4)
    splits, nu = {"train": runs[:3], "validation": runs[3:]}, np.linspace(0.01, 0.04, 4)
    dataset = write_arrays(tmp_path / "data", [(source, splits)], inputs={"diffusivity": nu})
    model = model_of(hybrid(tmp_path, dataset, {"equation": "burgers"}))
    # So small a wave only diffuses.
    wave = 1e-3 * np.sin(2 * np.pi * (np.arange(32, dtype="f4") + 0.5) / 32)
    found = model.rollout(np.tile(wave[:, None], (1, 2, 1, 4)), 2, inputs={"diffusivity": 0.03})
    np.testing.assert_allclose(
        found[-1, 0, :, 0], wave * np.exp(-0.03 * 4 * np.pi**2 * 0.2), atol=5e-6
    )


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        ({}, "names no equation"),
        ({"function": "tests.models.solvers:nothing"}, "no class or function"),
        ({"function": "tests.models.solvers:damped", "coefficients": {"c": 1}}, "cannot be called"),
        ({"function": "tests.models.solvers:misshapen"}, "returned the shape"),
        ({"function": "tests.models.solvers:damped", "substeps": 2}, "takes its own steps"),
    ],
)
def test_a_solver_that_does_not_fit_is_named(decaying, tmp_path, solver, message):
    with pytest.raises((pdeloom.UsageError, pdeloom.RunError), match=message):
        train_here(hybrid(tmp_path, decaying, solver))


@pytest.mark.parametrize(
    "processor",
    [
        {"type": "fno", "width": 8, "depth": 1, "modes": [2, 2]},
        {"type": "lattice", "width": 8, "depth": 1},
        {
            "type": "hybrid",
            "solver": {"function": "tests.models.solvers:damped"},
            "correction": CORRECTION,
        },
    ],
    ids=lambda processor: processor["type"],
)
def test_hre_keeps_its_invariants_with_any_processor(processor, tmp_path):
    dataset = dataset_of(tmp_path / "data", [source := staggered((16, 16))])
    model = {"type": "hre", "factor": 2, "latents": 2, "decoder_factor": 1, "processor": processor}
    stages = [{"rollout": 2, "freeze": "decoder"}, {"objective": "decoding", "train": "decoder"}]
    plan = make_plan(tmp_path, dataset, model=model, history=1, stages=stages)
    start = dataset.trajectories(split="test")[0][:1]
    before = model_of(plan).rollout(start, 6)
    train_here(plan)
    after = model_of(plan).rollout(start, 6)
    assert np.abs(after - before).max() > 1e-4
    assert max(departures(source, start, after)) < 1e-5
