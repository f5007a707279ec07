"""On a latitude-longitude grid, a cell counts by its area, which goes with the cosine."""

import numpy as np
import pytest
import torch
import xarray as xr

import pdeloom
from pdeloom.data.stream import Stream
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.objectives.objective import Objective
from pdeloom.training.plan import RunData
from tests.evaluation.models import affine, following
from tests.models.every_model import TINY
from tests.models.test_every_model import stages
from tests.support import last_checkpoint, make_plan

LAT, LON = np.arange(-84.375, 90, 11.25), np.arange(0, 360, 15.0)
COSINE = np.cos(np.radians(LAT))


def by_area(values):
    """The mean over the last two axes, which are longitude and latitude."""
    return np.average(values, -1, COSINE).mean(-1)


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    """A tracer that crosses the poles, with the same integral in every frame."""
    lat, lon, turn = np.radians(LAT), np.radians(LON)[:, None], 0.15 * np.arange(60)[:, None, None]
    q = np.exp(4 * (np.cos(lat) * np.cos(lon) * np.cos(turn) + np.sin(lat) * np.sin(turn) - 1))
    places = {"time": np.arange(60.0), "lat": ("lat", LAT, {"units": "degrees_north"}), "lon": LON}
    q = xr.Dataset({"q": (("time", "lon", "lat"), q / by_area(q)[:, None, None])}, places)
    folder = tmp_path_factory.mktemp("globe") / "data"
    return pdeloom.import_data(q.transpose("time", "lat", "lon"), folder, conserved="q", name="q")


def emulator_of(plan):
    return Emulator.with_weights((last := last_checkpoint(plan)).model_config, last.weights)


def test_statistics_and_scores_are_area_weighted(globe):
    reader, (train,) = globe.source("q"), globe.trajectories(split="train")
    assert reader.source.statistics.mean == pytest.approx([1])
    assert reader.source.statistics.std == pytest.approx([by_area((train - 1) ** 2).mean() ** 0.5])
    assert reader.source.findings == []
    (test,) = globe.trajectories(split="test")
    score = evaluate(following(lambda u: u / 2, [reader.description]), [reader])["q"]
    predicted = test[1] * 0.5 ** np.arange(1, 4)[:, None, None, None]
    assert score.rmse == pytest.approx(by_area((predicted - test[2:5]) ** 2).mean() ** 0.5)
    assert score.persistence_rmse == pytest.approx(
        by_area((test[1] - test[2:5]) ** 2).mean() ** 0.5
    )


@pytest.mark.parametrize("name", ["lattice", "hre"])
def test_a_conserved_total_is_the_integral_over_the_sphere(globe, tmp_path, name):
    model = emulator_of(make_plan(tmp_path, globe, model=TINY[name], stages=stages(name)))
    frames = model.rollout(globe.trajectories(split="test")[0][:2], 3)
    assert "flux" not in " ".join(model.model_config.kept(model.known("q")))
    if name == "lattice":
        np.testing.assert_allclose(by_area(frames), 1, rtol=1e-5)


def test_the_loss_is_area_weighted(globe, tmp_path):
    settings = {"stages": [{"loss": "mse"}], "relative_noise": 0, "keep_promises": False}
    plan = make_plan(tmp_path, globe, model=affine(), **settings)
    model, (stage,) = emulator_of(plan), plan.config.staged()
    feeds = RunData(plan).feeds(stage, model.model.resolutions)
    (batch,) = Stream(feeds, stage.clip_shape(2), 0, 4).micro_batches(0)
    errors = (batch.targets - batch.history[:, -1:]).numpy() / model.known("q").scales[0]
    loss = Objective(model, stage, False)(batch)
    assert loss.item() == pytest.approx(by_area(errors**2).mean(), rel=1e-5)


def test_a_crop_takes_the_areas_of_its_own_latitudes(globe, tmp_path):
    settings = {"stages": [{"loss": "mse"}], "relative_noise": 0, "keep_promises": False}
    plan = make_plan(tmp_path, globe, model=TINY["lattice"], crop=8, **settings)
    model, (stage,) = emulator_of(plan), plan.config.staged()
    model.model.step = lambda state, context=None: state
    feeds = RunData(plan).feeds(stage, model.model.resolutions)
    (batch,) = Stream(feeds, stage.clip_shape(2), 0, 4).micro_batches(0)
    errors = (batch.targets - batch.history[:, -1:])[:, 0, 0] / model.known("q").scales[0]
    cosines = torch.tensor(COSINE)[batch.crop.origins[:, 1, None] + torch.arange(8)]
    weights = batch.crop.scored * cosines[:, None]
    expected = ((errors**2 * weights).sum((1, 2)) / weights.sum((1, 2))).mean()
    assert Objective(model, stage, False)(batch).item() == pytest.approx(expected.item(), rel=1e-5)
