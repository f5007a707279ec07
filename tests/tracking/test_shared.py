"""A team's MLflow: logins, other users' runs and names, and a registry of its own."""

import json
import os
import secrets
import socket
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests
from mlflow import MlflowClient

import pdeloom
from pdeloom.tracking.markdown import VIEW
from pdeloom.tracking.run import HEARTBEAT_TAG
from pdeloom.tracking.server import connect
from tests.support import TINY_LNO, describe, wave_dataset

PASSWORDS = {user: secrets.token_hex(12) for user in ("admin", "ann", "bob")}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(*words, **options):
    process = psutil.Popen([sys.executable, "-m", *map(str, words)], text=True, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                member.kill()


@pytest.fixture
def words(tmp_path):
    wave_dataset(tmp_path / "data", [describe("a", (6, 4))])
    settings = ["engine=plain", f"model={json.dumps(TINY_LNO)}", "steps=2", "free_steps=0"]
    return ["train", "lnop-quick", *settings, "--data", tmp_path / "data"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\n"
        "admin_username = admin\nauth_cache_ttl_seconds = 600\n"
    )
    settings = {
        "MLFLOW_AUTH_CONFIG_PATH": "auth.ini",
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORDS["admin"],
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = ["--app-name=basic-auth", "--backend-store-uri=sqlite:///runs.db", "--workers=1"]
    command = ["mlflow", "server", "--host=127.0.0.1", f"--port={port}", *options]
    with running(*command, cwd=tmp_path, env=os.environ | settings) as process:
        waiting = ["ann", "bob"]
        while waiting:
            assert process.poll() is None
            time.sleep(0.3)
            with suppress(requests.ConnectionError):
                user = {"username": waiting[-1], "password": PASSWORDS[waiting[-1]]}
                login = "admin", PASSWORDS["admin"]
                made = requests.post(f"{url}/api/2.0/mlflow/users/create", json=user, auth=login)
                made.raise_for_status()
                waiting.pop()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        yield url


@pytest.mark.integration
def test_two_users_train_side_by_side_although_one_has_a_dead_run(server, cli, words, monkeypatch):
    def log_in(user, password=None):
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", user)
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password or PASSWORDS[user])

    assert "MLFLOW_TRACKING_PASSWORD" in cli.refusal(*words)
    log_in("ann", "not-her-password")
    assert "does not accept this login" in cli.refusal(*words)
    log_in("ann")
    first, client = cli.json(*words), connect()
    hers = client.get_run(first["run_id"]).info.experiment_id
    dead = client.create_run(hers, tags={HEARTBEAT_TAG: "1"}).info.run_id

    log_in("bob")
    second = cli.json(*words)
    assert (first["registered"], second["registered"]) == (
        "models:/lnop-quick/1",
        "models:/lnop-quick-bob/1",
    )
    run = client.get_run(second["run_id"])
    assert (run.info.status, client.get_run(dead).info.status) == ("FINISHED", "RUNNING")
    assert client.get_experiment(run.info.experiment_id).name == "lnop-quick-bob"
    assert PASSWORDS["bob"] not in str(run.to_dictionary())
    assert "permission EDIT" in cli.refusal(*words, "experiment=lnop-quick")
    assert pdeloom.load(first["registered"]).card.run_id == first["run_id"]

    log_in("ann")
    assert cli.json("sync")["killed"] == [dead]


def test_the_experiment_and_the_registry_are_where_they_are_asked_for(
    cli, words, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry := f"sqlite:///{tmp_path}/registry.db")
    result, client = cli.json(*words, "experiment=/Teams/flow, 2"), connect()
    run = client.get_run(result["run_id"]).info
    assert client.get_experiment(run.experiment_id).name == "/Teams/flow, 2"
    assert run.run_name.startswith("lnop-quick on data model=")
    assert not MlflowClient(client.tracking_uri, client.tracking_uri).search_registered_models()
    assert len(MlflowClient(registry, registry).search_model_versions()) == 1
    assert pdeloom.load("models:/lnop-quick@champion").card.run_id == run.run_id


@pytest.mark.integration
def test_the_pages_link_to_each_other_and_are_served_once_they_are_announced(cli, words, tmp_path):
    result, client = cli.json(*words), connect()
    evaluation = ["evaluate", result["model"], "--data", tmp_path / "data"]
    run = client.get_run(cli.json(*evaluation, "--report", tmp_path / "report")["run_id"])
    assert f"(#/models/lnop-quick/versions/1{VIEW})" in run.data.tags["mlflow.note.content"]
    to_report = f"/runs/{run.info.run_id}/artifacts/report.html{VIEW})"
    assert to_report in client.get_model_version("lnop-quick", 1).description
    logged = client.get_logged_model(run.inputs.model_inputs[0].model_id)
    assert json.loads(logged.tags["mlflow.modelVersions"]) == [{"name": "lnop-quick", "version": 1}]

    with running("pdeloom", "ui", "--port", free_port(), "--json", stdout=-1) as ui:
        told = json.loads(ui.stdout.readline())
        assert requests.get(told["url"]).ok
        assert told["page"].endswith("/runs?workflowType=machine_learning")
        family = ui.children(recursive=True)
        ui.terminate()
        assert ui.wait(30) == 0
        assert not [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
