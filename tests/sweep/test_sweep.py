"""Whole sweeps: in this process with the plain engine, and once under Ray Tune."""

import json
from pathlib import Path

import pytest

from pdeloom.launch.monitor import Monitor
from pdeloom.tracking.server import connect
from tests.models.hre_support import TINY_HRE, conserving, dataset_of


@pytest.fixture
def words(tmp_path):
    dataset_of(tmp_path / "data", [conserving((32,))], frames=10)
    settings = [f"model={json.dumps(TINY_HRE)}", "steps=20", "batch_size=2", "horizon=4"]
    return ["sweep", "sweep-hre-quick", "--data", tmp_path / "data", *settings]


def children(result):
    client = connect()
    experiment = client.get_run(result["run_id"]).info.experiment_id
    found = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{result['run_id']}'")
    return {run.info.run_id: run for run in found}


def test_trials_are_scored_on_one_grid_and_only_the_winner_is_registered(cli, words):
    result = cli.json(*words, "engine=plain", "space={model.factor: [2, 4]}", "first_cut=null")
    for trial in result["trials"]:
        flags = ["--data", words[3], "--split", "validation", "--factor", 4]
        (found,) = cli.json("evaluate", trial["model"], *flags)["sources"].values()
        assert trial["score"] == pytest.approx(found["nrmse"])
        assert result["persistence"] == pytest.approx(found["persistence_nrmse"])
        recorded = children(result)[trial["run_id"]].data.metrics
        assert recorded["validation/nrmse"] == pytest.approx(trial["score"], rel=0.02)
        assert recorded["sweep/ms_per_step"] == trial["ms_per_step"] > 0
    best = min(result["trials"], key=lambda trial: trial["score"])
    assert result["best"] == best | {"registered": "models:/sweep-hre-quick/1"}
    assert [version.run_id for version in connect().search_model_versions()] == [best["run_id"]]
    assert Path(result["picture"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("rate", "warned"), [(1e-2, False), (1e-9, True)])
def test_a_winner_that_does_not_beat_persistence_is_warned_of(cli, words, rate, warned):
    result = cli.json(*words, "engine=plain", f"space={{optimizer.lr: [{rate}]}}")
    assert (result["best"]["score"] > 0.99 * result["persistence"]) == warned
    assert any("No trial beats persistence" in text for text in result["warnings"]) == warned


def test_a_diverging_trial_does_not_end_the_sweep(cli, words):
    result = cli.json(*words, "engine=plain", "space={optimizer.lr: [1e30, 1e-3]}")
    states = {trial["params"]["optimizer.lr"]: trial["state"] for trial in result["trials"]}
    assert states == {1e30: "diverged", 1e-3: "finished"}
    assert result["best"]["params"] == {"optimizer.lr": 1e-3}


def test_a_sweep_in_which_nothing_finishes_fails_and_says_why(cli, words):
    done = cli.run(*words, "engine=plain", "space={optimizer.lr: [1e30]}")
    assert done.returncode == 1
    assert "No trial finished" in done.stderr
    assert "non-finite" in done.stderr


def test_an_interrupted_sweep_goes_on_and_remembers_its_rungs(cli, words, monkeypatch):
    # The first trial learns, and the second cannot.
    words += ["engine=plain", "checkpoint_every=2", "space={optimizer.lr: [1e-9, 1e-2]}"]
    steps, report = [], Monitor.report

    def report_until_killed(monitor, event):
        if ("train/loss", None) in (event.metrics or {}):
            steps.append(event.step)
            if len(steps) == 20 + 7:
                raise KeyboardInterrupt
        report(monitor, event)

    monkeypatch.setattr(Monitor, "report", report_until_killed)
    assert cli.run(*words).returncode != 0
    result = cli.json(*words)
    first, second = result["trials"]
    assert (first["state"], second["state"]) == ("finished", "cut")
    # It goes on from the checkpoint at step 6, and stops one step after the rung at 12.
    assert steps == [*range(1, 21), *range(1, 8), *range(7, 14)]
    statuses = {run_id: run.info.status for run_id, run in children(result).items()}
    assert statuses == {first["run_id"]: "FINISHED", second["run_id"]: "KILLED"}
    assert cli.json(*words) == result
    assert len(steps) == 34


@pytest.mark.integration
def test_under_tune_each_kind_of_ending_closes_its_run_and_the_sweep_goes_on(cli, words):
    stages = "stages=[{rollout: 4, share: 1}, {rollout: 1, share: 15}]"
    space = "space={optimizer.lr: [1e-9, 1e-2, 1e30]}"
    result = cli.json(*words, stages, "steps=160", space, "concurrent=1", fresh=True)
    assert [trial["state"] for trial in result["trials"]] == ["finished", "cut", "diverged"]
    runs = [children(result)[trial["run_id"]] for trial in result["trials"]]
    assert [run.info.status for run in runs] == ["FINISHED", "KILLED", "FAILED"]
    assert {run.data.params["engine"] for run in runs} == {"deepspeed"}
