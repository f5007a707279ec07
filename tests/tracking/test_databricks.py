"""Runs and models on a mock of Databricks, through MLflow's real client for Unity Catalog."""

import json
import shutil
import subprocess
import sys

import mlflow
import pytest
from mlflow.exceptions import MlflowException

import pdeloom
from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.tracking.package import package
from pdeloom.tracking.registry import register
from pdeloom.tracking.server import connect, experiment_id
from tests.evaluation.models import saved, untrained
from tests.support import REPOSITORY, TINY_LNO, describe, wave_dataset

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    command = [sys.executable, "-m", "tests.tracking.databricks_mock", folder]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=REPOSITORY, stdout=-1, stderr=log, text=True) as server,
    ):
        yield server.stdout.readline().strip()
        server.kill()


@pytest.fixture
def client(workspace, tmp_path, monkeypatch):
    assert workspace.startswith("http://127.0.0.1:")
    settings = {
        "MLFLOW_TRACKING_URI": "databricks",
        "DATABRICKS_HOST": workspace,
        "DATABRICKS_TOKEN": "token",
        "DATABRICKS_AUTH_TYPE": "pat",
        "DATABRICKS_CONFIG_FILE": str(tmp_path / "none"),
        "PDELOOM_UC_SCHEMA": "main.pde",
    }
    monkeypatch.delenv("DATABRICKS_CONFIG_PROFILE", raising=False)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)

    def without_code(*arguments):  # its hundreds of files would each take two requests
        shutil.rmtree((folder := package(*arguments)) / "code")
        return folder

    monkeypatch.setattr("pdeloom.tracking.registry.package", without_code)
    yield connect()
    mlflow.set_tracking_uri(None)
    mlflow.set_registry_uri(None)


@pytest.fixture
def words(tmp_path):
    wave_dataset(tmp_path / "data", [describe("a", (6, 4))])
    settings = ["engine=plain", f"model={json.dumps(TINY_LNO)}", "steps=2", "free_steps=0"]
    return ["train", "lnop-quick", *settings, "--data", tmp_path / "data"]


def test_the_mock_refuses_what_databricks_does(client):
    with pytest.raises(MlflowException, match="absolute path"):
        client.create_experiment("bare")
    with pytest.raises(MlflowException, match="three levels"):
        client.create_registered_model("bare")
    with pytest.raises(MlflowException, match="Unsupported filter"):
        client.search_model_versions("run_id = 'a'")


def test_a_run_is_registered_evaluated_and_loaded(client, cli, words, tmp_path):
    result = cli.json(*words)
    assert result["registered"] == "models:/main.pde.lnop-quick/1"
    assert result["champion"].startswith("yes")
    run = client.get_run(result["run_id"]).info
    assert client.get_experiment(run.experiment_id).name == "/Users/ann@example.com/lnop-quick"

    evaluation = ["evaluate", "models:/lnop-quick@champion", "--data", tmp_path / "data"]
    report = cli.json(*evaluation, "--report", tmp_path / "report")["run_id"]
    assert report in client.get_model_version("main.pde.lnop-quick", "1").description


def test_latest_and_the_champion_are_the_right_versions(client, tmp_path):
    experiment, runs = experiment_id(client, "many", Location.of(tmp_path)), []
    long = {"uri": "s3://bucket/" + "long/" * 100, "digest": "0"}
    for error in (0.5, 0.2, 0.3):
        runs.append(client.create_run(experiment).info.run_id)
        emulator = untrained([describe("a", (6,))])
        card = {"run_id": runs[-1], "validation_rel_l2": error, "datasets": [long]}
        emulator.model_config = emulator.model_config.replace(card=card)
        folder = Location.of(saved(emulator, tmp_path / runs[-1]))
        register(client, runs[-1], "Flow.v2", folder)
    register(client, runs[-1], "Flow.v2", folder)  # a second call adds no version
    assert pdeloom.load("models:/Flow.v2/latest").card.run_id == runs[2]
    assert pdeloom.load("models:/main.pde.flow_v2@champion").card.run_id == runs[1]
    with pytest.raises(UsageError, match=r"Registered models: .*main\.pde\.flow_v2"):
        pdeloom.load("models:/Flow.v2/4")


def test_refusals_name_their_cause(client, cli, words, monkeypatch):
    told = cli.refusal(*words, "experiment=/Nowhere/flow")
    assert "Parent directory /Nowhere does not exist" in " ".join(told.split())
    monkeypatch.delenv("PDELOOM_UC_SCHEMA")
    with pytest.raises(UsageError, match="PDELOOM_UC_SCHEMA is not set"):
        pdeloom.load("models:/lnop-quick/latest")
