from pathlib import Path

import numpy as np
import pytest
import torch

import pdeloom
from pdeloom.base.documents import read_document
from pdeloom.base.errors import DivergedError, RunError, StoppedError, UsageError
from pdeloom.base.storage import Location
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.training.checkpoints import Checkpoints
from pdeloom.training.events import Recorder
from pdeloom.training.local import train_here
from tests.support import (
    describe,
    last_checkpoint,
    make_plan,
    mixed_dataset,
    predictions,
    wave_dataset,
)

TWO_STAGES = {"steps": 10, "validate_every": 2, "stages": [{}, {"rollout": 2}]}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return mixed_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, dataset):
    plan = make_plan(tmp_path_factory.mktemp("run"), dataset, **TWO_STAGES)
    train_here(plan)
    return predictions(plan, dataset)


def stop_after(plan, step):
    with pytest.raises(StoppedError):
        train_here(plan, recorder=Recorder(lambda event: event.step + 1 >= step))


def test_training_beats_persistence_on_every_source(tmp_path, dataset):
    plan = make_plan(tmp_path, dataset, steps=200, batch_size=8, optimizer={"lr": 2e-2})
    train_here(plan)
    last = last_checkpoint(plan)
    scores = evaluate(Emulator.with_weights(last.model_config, last.best), dataset.sources.values())
    assert max(score.rel_l2 / score.persistence_rel_l2 for score in scores.values()) < 0.5


@pytest.mark.parametrize("step", [3, 5, 7])
def test_a_stopped_run_goes_on_to_the_same_numbers(tmp_path, dataset, undisturbed, step):
    plan = make_plan(tmp_path, dataset, **TWO_STAGES)
    stop_after(plan, step)
    assert step <= last_checkpoint(plan).position.step < 10
    train_here(plan)
    np.testing.assert_array_equal(predictions(plan, dataset), undisturbed)


@pytest.mark.parametrize("file", ["optimizer.safetensors", "model.json", "checkpoint.json"])
def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path, dataset, undisturbed, file):
    plan = make_plan(tmp_path, dataset, **TWO_STAGES, checkpoint_every=2)
    stop_after(plan, 7)
    damaged = tmp_path / "checkpoints/step-000000007" / file
    damaged.write_bytes(damaged.read_bytes()[:50])
    run = train_here(plan)
    assert any("step-000000007 is damaged" in event.message for event in run.events)
    assert min(run.curve("train/loss")) == 7
    np.testing.assert_array_equal(predictions(plan, dataset), undisturbed)


def test_a_full_disk_gives_an_error_and_a_run_that_resumes(
    tmp_path, dataset, undisturbed, monkeypatch
):
    plan = make_plan(tmp_path, dataset, **TWO_STAGES, checkpoint_every=2)
    write = Location.write

    def fill_up(location, content):
        if "step-000000006/optimizer" in location.uri:
            raise OSError(28, "No space left on device")
        write(location, content)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", fill_up)
        with pytest.raises(RunError, match="No space left"):
            train_here(plan)
    assert min(train_here(plan).curve("train/loss")) == 6
    np.testing.assert_array_equal(predictions(plan, dataset), undisturbed)


def test_divergence_keeps_a_finite_checkpoint_that_loads_as_a_model(tmp_path, dataset):
    plan = make_plan(tmp_path, dataset, optimizer={"lr": 1e30}, checkpoint_every=1)
    with pytest.raises(DivergedError, match="last good checkpoint") as raised:
        train_here(plan)
    checkpoints = Checkpoints(Location.of(tmp_path))
    kept = checkpoints.folder(checkpoints.steps()[-1])
    assert str(kept) in str(raised.value)
    assert all(weight.isfinite().all() for weight in pdeloom.load(kept.uri).parameters())


def test_the_best_validation_is_kept_while_old_checkpoints_are_pruned(tmp_path, dataset):
    stages = [{"share": 3}, {"lr_scale": 300}]
    plan = make_plan(
        tmp_path, dataset, steps=16, validate_every=2, checkpoint_every=1, stages=stages
    )
    curve, last = train_here(plan).curve("validation/nrmse"), last_checkpoint(plan)
    assert last.position.best_step == min(curve, key=curve.get) < 15
    best = Emulator.with_weights(last.model_config, last.best)
    scores = evaluate(best, dataset.sources.values(), "validation", batch_size=2)
    overall = np.exp(np.mean(np.log([score.nrmse for score in scores.values()])))
    assert overall == pytest.approx(min(curve.values()), 1e-5)
    assert Checkpoints(Location.of(tmp_path)).steps() == [15, 16]
    assert {file.suffix for file in Path(tmp_path).rglob("*.*")} == {".json", ".safetensors"}


def test_patience_ends_a_stage_and_the_next_one_runs(tmp_path, dataset):
    # At this rate nothing changes, so no validation is a new best.
    stages = [{"patience": 2, "lr_scale": 1e-30}, {}]
    plan = make_plan(tmp_path, dataset, steps=20, validate_every=1, stages=stages)
    assert list(train_here(plan).curve("train/loss")) == [1, 2, 3, *range(11, 21)]


def test_a_frozen_part_does_not_move_and_all_others_do(tmp_path, dataset):
    plan = make_plan(tmp_path, dataset, stages=[{"freeze": ["phca"]}])
    before = last_checkpoint(plan).weights
    train_here(plan)
    after = last_checkpoint(plan).weights
    still = {name for name in before if torch.equal(before[name], after[name])}
    assert still == {name for name in before if name.startswith("phca.")} != set()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"history": 8}, "history is 8, but 'one' has trajectories of only 8 frames"),
        ({"horizon": 7}, "Set horizon to 6 or less"),
        ({"stages": [{"rollout": 7}]}, "needs 9 frames"),
        ({"stages": [{"freeze": "pcha"}]}, "Did you mean 'phca'"),
        ({"weights": {"lines": 2}}, "Did you mean 'line'"),
        ({"model": {"widht": 3}}, "Did you mean 'width'"),
        ({"workers": 3}, r"Use one of \[1, 2, 4\] workers"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, dataset, settings, message):
    with pytest.raises(UsageError, match=message):
        make_plan(tmp_path, dataset, **settings)


def test_a_decoders_finer_grid_has_a_curve_of_its_own(tmp_path):
    dataset = wave_dataset(tmp_path / "data", [describe("a", (16, 16))])
    model, stages = read_document("hre-quick", "config")["model"], [{}, {"objective": "decoding"}]
    run = train_here(make_plan(tmp_path, dataset, model=model, steps=2, stages=stages))
    assert list(run.curve("validation/nrmse")) == [1]
    assert list(run.curve("validation_at_factor_1/nrmse")) == [2]


def test_auto_settings_fit_short_trajectories(tmp_path, dataset):
    stages = [{"rollout": 9, "shorten": True}]
    config = make_plan(tmp_path, dataset, history="auto", stages=stages).config
    assert (config.history, config.horizon, config.stages[0].rollout) == (4, 4, 4)
