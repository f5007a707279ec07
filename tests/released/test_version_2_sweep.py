"""Two sweeps that format 2 stored, with their runs in MLflow: one finished, one killed in a trial.

They are never made again. @ROOT@ stands for the folder that holds them, and the pictures and the
registered model's copy of the code are left out.
"""

import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import optuna
import pytest

import pdeloom
from pdeloom.tracking.server import connect

STORED = Path(__file__).parent / "version-2-sweep/sweeps.zip"


@pytest.fixture
def finished(tmp_path, home):
    """What `sweep --json` printed for the finished one."""
    with zipfile.ZipFile(STORED) as archive:
        for name in archive.namelist():
            (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(archive.read(name).replace(b"@ROOT@", bytes(tmp_path)))
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        database.executescript((tmp_path / "mlflow.sql").read_text())
    return json.loads((tmp_path / "finished.json").read_text())


def same_command(folder, name):
    return ["sweep", folder / f"{name}.yaml", "--data", folder / "data"]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_finished_sweep_opens_whole_and_trains_nothing(cli, finished, tmp_path, home, by_id):
    runs = set(home.glob("runs/*"))
    words = (
        ["sweep", "--resume", finished["run_id"]] if by_id else same_command(tmp_path, "finished")
    )
    result = cli.json(*words)
    assert set(home.glob("runs/*")) == runs
    assert result["run_id"] == finished["run_id"]
    for now, then in zip(result["trials"], finished["trials"], strict=True):
        assert {key: now[key] for key in then} == then
    assert result["best"]["registered"] == finished["best"]["registered"]
    assert result["pareto"] == finished["pareto"]
    study = optuna.load_study(
        study_name=result["study"]["name"], storage=result["study"]["storage"]
    )
    assert [t.state.name for t in study.trials] == ["COMPLETE", "COMPLETE", "FAIL", "PRUNED"]
    assert study.trials[3].intermediate_values == {8: finished["trials"][3]["rungs"][0]}
    assert pdeloom.load(result["best"]["model"]).card.sweep_run_id == result["run_id"]


def test_an_interrupted_sweep_ends_as_the_finished_one_did(cli, finished, tmp_path):
    done = cli.run(*(words := same_command(tmp_path, "interrupted")), "--json")
    assert "1 are done already" in done.stderr
    assert "Resuming from step 4" in done.stderr
    result = json.loads(done.stdout)

    def by_rate(sweep):
        return sorted(sweep["trials"], key=lambda trial: trial["params"]["optimizer.lr"])

    for now, then in zip(by_rate(result), by_rate(finished), strict=True):
        assert (now["params"], now["state"]) == (then["params"], then["state"])
        assert (now["score"] or 0) == pytest.approx(then["score"] or 0, rel=1e-3)
    experiment = connect().get_run(result["run_id"]).info.experiment_id
    assert len(connect().search_runs([experiment])) == 1 + 4
    assert cli.json(*words) == result


@pytest.mark.parametrize("change", ["seed=1", "reduction=3"])
def test_other_settings_start_another_sweep(cli, finished, tmp_path, change):
    result = cli.json(*same_command(tmp_path, "finished"), change, "trials=1")
    assert result["run_id"] != finished["run_id"]
    assert len(result["trials"]) == 1
