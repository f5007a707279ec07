"""A user's own module, loss, metrics and optimiser, with EMA, on one process and on two."""

import json
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from pdeloom.base.errors import StoppedError, UsageError
from pdeloom.base.storage import Location
from pdeloom.emulator.emulator import Emulator
from pdeloom.models.interface import Context
from pdeloom.objectives.losses import LossContext, h1
from pdeloom.training.checkpoints import Checkpoints
from pdeloom.training.config_files import read_config
from pdeloom.training.events import Recorder
from pdeloom.training.local import train_here
from pdeloom.training.plan import UserOverrides
from tests.support import (
    describe,
    driven,
    last_checkpoint,
    make_plan,
    predictions,
    train_on_two_workers,
    wave_dataset,
)

CODE = "tests.training.user_code"
FNO = {"type": "neuralop.models:FNO", "n_modes": [4, 4], "hidden_channels": 5, "n_layers": 2}
OPEN = {
    "loss": f"{CODE}:mae",
    "metrics": {"worst": f"{CODE}:worst"},
    "ema": 0.9,
    "steps": 8,
    "batch_size": 8,
    "micro_batches": 2,
    "validate_every": 4,
    "free_steps": 0,
    "zero_persistence_threshold": 0,
    "stages": [{"share": 3}, {"rollout": 2, "loss": "h1", "activation_checkpointing": True}],
}
CASES = {
    # Adafactor keeps the statistics of a matrix's rows and columns.
    "net": {"model": {"type": f"{CODE}:Net"}, "optimizer": {"type": "torch.optim:Adafactor"}},
    "fno": {"model": FNO},
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    sources = [driven(describe("a", (8, 6))), describe("b", (6, 6), "uv")]
    return wave_dataset(tmp_path_factory.mktemp("data"), sources)


def stop_after(plan, step):
    with suppress(StoppedError):
        train_here(plan, recorder=Recorder(lambda event: event.step + 1 >= step))
    assert last_checkpoint(plan).optimizer


@pytest.mark.parametrize("case", [*CASES.values(), {"model": {"type": f"{CODE}:Noisy"}}])
def test_a_stopped_run_goes_on_to_the_same_weights(tmp_path, dataset, case):
    whole, parted = (make_plan(tmp_path / name, dataset, **OPEN | case) for name in "ab")
    train_here(whole)
    stop_after(parted, 3)
    train_here(parted)
    ends = [last_checkpoint(plan).weights for plan in (whole, parted)]
    torch.testing.assert_close(*ends, rtol=0, atol=0)


def weights_by_step(plan):
    checkpoints = Checkpoints(Location.of(plan.folder))
    return [checkpoints._read(checkpoints.folder(step)).weights for step in checkpoints.steps()]


def test_the_model_is_the_moving_average_of_the_weights(tmp_path, dataset):
    usual = {"model": {"type": f"{CODE}:Net"}, "schedule": {"shape": "constant"}}
    live = make_plan(tmp_path / "a", dataset, **usual, checkpoint_every=1, keep_checkpoints=9)
    averaged = make_plan(tmp_path / "b", dataset, **usual, ema=0.3)
    assert set(train_here(live).curve("lr").values()) == {live.config.optimizer.lr}
    train_here(averaged)
    (start, *later), found = weights_by_step(live), last_checkpoint(averaged).best
    for name in ("network.gain", "network.mix.weight", "network.again.weight"):
        expected = start[name]
        for done, weights in enumerate(later):
            decay = min(0.3, (1 + done) / (10 + done))
            expected = decay * expected + (1 - decay) * weights[name]
        torch.testing.assert_close(found[name], expected)
        assert not torch.allclose(found[name], later[-1][name])
    assert torch.equal(found["network.fixed"], start["network.fixed"])


def test_another_optimiser_takes_its_own_steps(tmp_path, dataset):
    def plan(name, optimizer):
        usual = {"steps": 3, "schedule": {"shape": "linear"}}
        return make_plan(tmp_path / name, dataset, **usual, optimizer=optimizer)

    settings = {"betas": [0.8, 0.9], "weight_decay": 0.3}
    plans = [
        plan(str(n), settings | {"type": t}) for n, t in enumerate(["adamw", "torch.optim:AdamW"])
    ]
    for one in plans:
        train_here(one)
    np.testing.assert_allclose(*(predictions(one, dataset) for one in plans), atol=1e-5)


def test_a_metric_is_the_mean_over_validation_windows(tmp_path):
    dataset = wave_dataset(tmp_path / "data", [describe("a", (8, 6))])
    plan = make_plan(tmp_path, dataset, steps=2, metrics={"worst": f"{CODE}:worst"})
    run, last = train_here(plan), last_checkpoint(plan)
    model = Emulator.with_weights(last.model_config, last.best)
    runs = np.stack(list(dataset.trajectories("a", "validation")))
    errors = np.abs(model.rollout(runs[:, :2], 6) - runs[:, 2:]) / model.known("a").scales[0]
    expected = {2: pytest.approx(errors.reshape(5, -1).max(1).mean(), rel=1e-4)}
    assert run.curve("validation/worst") == run.curve("validation/worst", "a") == expected


@pytest.mark.parametrize("boundary", ["periodic", "wall"])
def test_h1_weighs_an_error_by_its_wavenumber(boundary):
    source, x = describe("a", (512,), boundary=boundary), torch.arange(512) / 512
    truth, error = (torch.sin(2 * math.pi * k * x).view(1, 1, 1, -1) for k in (1, 5))
    context = LossContext.of(Context(source, slice(1), torch.ones(1)), truth, 1, None)
    expected = 0.1 * math.sqrt((1 + (10 * math.pi) ** 2) / (1 + (2 * math.pi) ** 2))
    assert h1(truth + 0.1 * error, truth, context) == pytest.approx(expected, rel=1e-3)


def test_h1_takes_no_difference_across_a_wall_or_a_mask():
    source, truth = describe("a", (8,), boundary="wall"), torch.ones(1, 1, 1, 8)
    prediction = torch.tensor([2.0, 2, 2, 9, 0, 0, 0, 0]).view_as(truth)
    weights = (prediction != 9).float()
    context = LossContext.of(Context(source, slice(1), torch.ones(1)), truth, 1, weights)
    assert h1(prediction, truth, context) == pytest.approx(1)


def test_what_is_typed_overrules_a_presets_stages():
    typed = ("loss=h1", "stages.0.loss=mse", "schedule.shape=constant")
    config = read_config(
        "hre-quick", UserOverrides(overrides=(*typed, "optimizer.type=torch.optim:SGD"))
    )
    first, *later = (stage.loss for stage in config.staged())
    assert (first, set(later)) == ("mse", {"h1"})
    assert {(s.schedule or config.schedule).factor(0, 100) for s in config.stages} == {1}
    assert not config.optimizer.model_extra


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "h2"}, "no loss 'h2'"),
        ({"loss": f"{CODE}:mea"}, "Did you mean 'mae'"),
        ({"loss": f"{CODE}:no_context"}, r"called with \(prediction, truth, context\)"),
        ({"loss": f"{CODE}:per_sample"}, r"shape \[4\]"),
        ({"loss": f"{CODE}:worst"}, "no gradient"),
        ({"loss": f"{CODE}:broken"}, r"AttributeError.*user_code.py, line \d+"),
        ({"loss": "h1", "stages": [{"loss": "mse"}]}, "every stage has a loss of its own"),
        ({"metrics": {"nrmse": "mse"}}, "not nrmse"),
        ({"callbacks": f"{CODE}:mae"}, r"called with \(event\)"),
        ({"ema": 1}, "less than 1"),
        ({"optimizer": {"type": "sgd"}}, "torch.optim:SGD"),
        ({"optimizer": {"type": "torch.optim:SGD", "momentun": 0.9}}, "Did you mean 'momentum'"),
        ({"optimizer": {"type": "torch.optim:Muon"}}, "optimizer.type=muon"),
        ({"model": {"type": "torch.nn:Conv1d", "kernel_size": 1}}, "a batch of 'a', Conv1d raised"),
        ({"optimizer": {"type": "torch.optim:LBFGS"}}, "closure"),
        ({"model": {"type": "torch.nn:Linear"}}, "takes no 'in_channels'"),
        ({"model": {"type": f"{CODE}:Net", "in_channels": 3}}, "set for you"),
        ({"model": {"type": "torch.nn:Conv2d", "kernel_size": 3}}, "must return a tensor"),
    ],
)
def test_mistakes_are_named(tmp_path, dataset, settings, message):
    with pytest.raises(UsageError, match=message):
        train_here(make_plan(tmp_path, dataset, **settings))


@pytest.mark.integration
def test_two_workers_match_one_at_every_zero_stage(tmp_path, dataset):
    def plan(case, name, **settings):
        return make_plan(tmp_path / f"{case}-{name}", dataset, **OPEN | CASES[case] | settings)

    two = {(case, z): plan(case, z, zero_stage=z) for case in CASES for z in range(4)}
    # One of each goes on from a single process's checkpoint, and one hands its own back.
    for case in CASES:
        stop_after(two[case, 3], 3)
    stops = {two[case, 2].folder: 3 for case in CASES}
    train_on_two_workers(tmp_path / "workers", two.values(), stops)
    for case in CASES:
        one = plan(case, "plain")
        curve = list(train_here(one).curve("validation/nrmse").values())
        assert min(train_here(two[case, 2]).curve("train/loss")) == 4
        for stage in range(4):
            found = predictions(two[case, stage], dataset)
            np.testing.assert_allclose(found, predictions(one, dataset), atol=1e-5)
        events = json.loads((Path(two[case, 1].folder) / "events.json").read_text())
        assert events["validation"] == pytest.approx(curve, rel=1e-5)
