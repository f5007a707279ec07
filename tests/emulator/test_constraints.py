import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pdeloom
from pdeloom.emulator.emulator import Emulator
from pdeloom.fields.projection import Projection
from pdeloom.training.local import train_here
from tests.evaluation.models import affine
from tests.files import STX, advected, netcdf
from tests.models.every_model import TINY
from tests.models.hre_support import dataset_of, staggered
from tests.models.test_every_model import stages
from tests.models.test_hre import departures
from tests.support import last_checkpoint, make_plan


def emulator_of(plan):
    last = last_checkpoint(plan)
    return Emulator.with_weights(last.model_config, last.weights)


@pytest.fixture(scope="module")
def dye(tmp_path_factory):
    """Never negative, often 0, and with a total that stays, since it moves by whole cells."""
    folder = tmp_path_factory.mktemp("dye")
    values = np.maximum(advected(12, speed=10 / 16), 0)
    return pdeloom.import_data(netcdf(folder / "dye.nc", {"dye": (STX, values)}), folder / "data")


def test_the_import_proposes_what_the_data_obey_exactly(dye, tmp_path):
    (field,) = dye.source("dye").description.fields
    assert (field.conserved, field.bounds) == (True, (0, None))
    growing = (advected(12) + 9) * np.linspace(1, 1.01, 12)[:, None]
    dataset = pdeloom.import_data(netcdf(tmp_path / "u.nc", {"u": (STX, growing)}), tmp_path / "u")
    (field,) = dataset.source("u").description.fields
    assert (field.conserved, field.bounds) == (False, (None, None))


@pytest.mark.parametrize("name", TINY)
def test_any_weights_keep_a_total_and_a_bound(name, dye, tmp_path):
    model = emulator_of(make_plan(tmp_path, dye, model=TINY[name], stages=stages(name)))
    start = dye.trajectories(split="test")[0][: model.history]
    frames = model.rollout(start, 4)
    assert frames.min() >= 0
    assert np.abs(frames - start[-1]).max() > 1e-4
    np.testing.assert_allclose(frames.mean((1, 2)), start[-1].mean(), rtol=1e-5)


@pytest.mark.parametrize("name", ["lattice", "munet", "dino"])
def test_any_weights_keep_a_staggered_flow_free_of_divergence(name, tmp_path):
    dataset = dataset_of(tmp_path / "data", [source := staggered((16, 8))])
    start = dataset.trajectories(split="test")[0][:2]
    kept, free = (
        emulator_of(make_plan(tmp_path / str(k), dataset, model=TINY[name], keep_promises=k))
        for k in (True, False)
    )
    assert max(departures(source, start[-1:], kept.rollout(start, 8))) < 1e-5
    assert min(departures(source, start[-1:], free.rollout(start, 8))) > 1e-4


def test_a_bound_does_not_hide_a_blow_up(dye, tmp_path):
    model = emulator_of(make_plan(tmp_path, dye, model=affine()))
    model.model.line.bias.data.fill_(-torch.inf)
    with pytest.raises(pdeloom.BlowUpError):
        model.rollout(dye.trajectories(split="test")[0][:2], 1)


def test_a_run_says_what_it_enforces_and_predicts_no_negative_amount(cli, dye, tmp_path):
    words = ["lnop-quick", "engine=plain", "steps=4", "free_steps=4", "--data", dye.root]
    done = cli.run("train", *words)
    assert "Enforced for 'dye': the total of dye, dye ≥ 0." in done.stderr
    out = tmp_path / "out.npz"
    cli.json("predict", "models:/lnop-quick/1", "--input", dye.root, "--out", out, "--steps", 30)
    assert np.load(out)["prediction"].min() >= 0


@given(seed=st.integers(0, 999), mean=st.floats(0.01, 0.99))
def test_a_correction_keeps_both_constraints_and_is_idle_once_they_hold(seed, mean):
    frame = 2 * torch.randn(3, 1, 20, generator=torch.Generator().manual_seed(seed))
    correct = Projection(torch.full((3, 1), mean), torch.tensor([[0.0], [1.0]]), None)
    once = correct(frame)
    assert -1e-6 <= once.min() <= once.max() <= 1 + 1e-6
    np.testing.assert_allclose(once.mean(2), mean, atol=1e-6)
    # A wrong level alone is put right exactly, and is not first cut off by the bounds.
    for level in (0, 3):
        np.testing.assert_allclose(correct(once + level), once, atol=1e-5)


def test_training_leaves_out_a_constraint_that_the_data_break(tmp_path):
    values = advected(12) + np.linspace(0, 1, 12)[:, None]
    with pytest.warns(UserWarning, match="conserved"):
        dataset = pdeloom.import_data(
            netcdf(tmp_path / "u.nc", {"u": (STX, values)}), tmp_path / "u", conserved="u"
        )
    train_here(plan := make_plan(tmp_path / "run", dataset))
    model = emulator_of(plan)
    assert model.model_config.kept(model.known("u")) == []


def test_an_inferred_bound_is_lifted_for_a_start_that_breaks_it(dye, tmp_path):
    model, start = emulator_of(make_plan(tmp_path, dye, model=affine())), dye.trajectories()[0][:2]
    with pytest.warns(pdeloom.TrustWarning, match="keep dye ≥ 0, but .* not enforced"):
        np.testing.assert_allclose(model.rollout(-start, 2)[-1], -start[-1], atol=1e-6)


@pytest.mark.parametrize("keep_promises", [True, False])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_hre_takes_no_flux_constraint_for_a_total_that_drifts(tmp_path, keep_promises):
    file = netcdf(tmp_path / "u.nc", {"u": (STX, advected(12) + np.linspace(0, 1, 12)[:, None])})
    dataset = pdeloom.import_data(
        file, tmp_path / "u", conserved="u", boundary="periodic", offset=["u=0.5"]
    )
    settings = {"model": TINY["hre"], "stages": stages("hre"), "keep_promises": keep_promises}
    model = emulator_of(make_plan(tmp_path / "run", dataset, **settings))
    assert model.model_config.kept(model.known("u")) == []
    start = dataset.trajectories()[0][:2]
    assert abs(model.rollout(start, 4)[-1].mean() - start[-1].mean()) > 1e-3


@pytest.mark.parametrize("keep_promises", [True, False])
def test_hre_takes_an_inferred_total_only_with_keep_promises(tmp_path, keep_promises):
    file = netcdf(tmp_path / "u.nc", {"u": (STX, advected(12) + np.arange(12)[:, None, None])})
    dataset = pdeloom.import_data(file, tmp_path / "u", boundary="periodic", offset=["u=0.5"])
    settings = {"model": TINY["hre"], "stages": stages("hre"), "keep_promises": keep_promises}
    model = emulator_of(make_plan(tmp_path / "run", dataset, **settings))
    expected = ["the flux constraint", "the total of u"] * keep_promises
    assert model.model_config.kept(model.known("u")) == expected


@pytest.mark.parametrize("forced", [False, True])
def test_training_means_of_zero_do_not_fix_the_mean_of_a_new_case(tmp_path, forced):
    """u becomes 0.9 u, or u + f. A linear model fits either exactly."""
    starts, f = (advected(12, seed=seed)[:, :1] for seed in (0, 1))
    n = np.arange(12)[:, None]
    given = {"u": (STX, starts + 0.05 * f * n if forced else starts * 0.9**n)}
    given |= {"f": (("sample", "x"), 0.05 * f[:, 0])} if forced else {}
    dataset = pdeloom.import_data(netcdf(tmp_path / "u.nc", given), tmp_path / "u")
    settings = {"steps": 150, "optimizer": {"lr": 0.05}, "relative_noise": 0, "free_steps": 0}
    model = {"type": f"{__name__}:Pointwise"}
    train_here(plan := make_plan(tmp_path / "run", dataset, model=model, **settings))
    start = (0.04 if forced else 0.9) + 0.1 * starts[:1].repeat(2, 0)
    inputs = {"f": 0.04 + 0.002 * f[0, 0]} if forced else {}
    with pytest.warns(pdeloom.TrustWarning, match="outside the training range of means, at 0"):
        found = emulator_of(plan).rollout(start, 10, inputs=inputs)[-1].mean()
    assert found == pytest.approx(0.44 if forced else 0.314, abs=0.01)


class Pointwise(pdeloom.WindowModel):
    """Linear in the newest frame and the inputs."""

    reads_inputs = True

    def __init__(self, sources, history):
        super().__init__()
        self.line = torch.nn.Linear(1 + len(sources[0].inputs), 1)

    def predict(self, frames, context):
        parts = [frames[:, -1].mT] + [context.inputs] * (context.inputs is not None)
        return frames[:, -1] + 0.1 * self.line(torch.cat(parts, -1)).mT
