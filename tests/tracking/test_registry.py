"""A family of models in a real MLflow database: cards, champion, serving and lineage."""

import json
import os
import re
import shutil
import socket
import sys
import time
import urllib.request
import warnings
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import psutil
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import pdeloom
from pdeloom.base.storage import Location
from pdeloom.emulator.saving import read_model_config
from pdeloom.launch.request import make_request
from pdeloom.launch.run import start_run
from pdeloom.tracking.champion import VERDICT_TAG
from pdeloom.tracking.markdown import VIEW
from pdeloom.tracking.model_card import card_markdown, card_tags
from pdeloom.tracking.registry import register
from pdeloom.tracking.server import connect
from pdeloom.training.plan import UserOverrides
from tests.evaluation.models import saved, untrained
from tests.support import TINY_LNO, describe, wave_dataset, waves

MARKUP = "<b>x</b> | [a](b) `*c*"
PLANE, LINE = describe(MARKUP, (6, 4)), describe("line", (10,), "uv")


def train(config, *overrides, tags=None, **flags):
    typed = UserOverrides(overrides=("engine=plain", "batch_size=4", *overrides), flags=flags)
    return start_run(make_request(str(config), typed), tags)


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """A parent on 1D and 2D data, and its child on a file that was imported."""
    folder = tmp_path_factory.mktemp("family")
    wave_dataset(folder / "mixed", [PLANE, LINE])
    np.save(folder / "own.npy", waves(describe("own", (10,)), 10, seed=7))
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as warned:
        patch.setenv("PDELOOM_HOME", str(folder / "home"))
        warnings.simplefilter("always", UserWarning)
        pdeloom.import_data(folder / "own.npy", folder / "own", axes="sample,time,field,x")
        tiny = f"model={json.dumps(TINY_LNO)}"
        parent = train("lnop-quick", tiny, "steps=4", "history=2", data=str(folder / "mixed"))
        sweep = connect().create_run("1").info.run_id
        own = {"data": str(folder / "own"), "tags": {"mlflow.parentRunId": sweep}}
        child = train("finetune-quick", "steps=4", "data_fraction=0.5", **own)
    return SimpleNamespace(folder=folder, parent=parent, child=child, sweep=sweep, warned=warned)


@pytest.fixture
def client(family, home, monkeypatch):
    monkeypatch.setenv("PDELOOM_HOME", str(family.folder / "home"))
    return connect()


def add_version(client, folder, name, sources=(LINE,), **card):
    run_id = client.create_run("1").info.run_id
    emulator = untrained(list(sources))
    emulator.model_config = emulator.model_config.replace(card=card)
    register(client, run_id, name, Location.of(saved(emulator, folder / run_id)))
    return run_id


def test_a_version_carries_its_card_and_links(family, client):
    assert not [warning for warning in family.warned if "mlflow" in warning.filename]
    parent, child = (client.get_model_version(n, "1") for n in ("lnop-quick", "finetune-quick"))
    page = MarkdownIt().enable("table").render(parent.description)
    assert ">&lt;b&gt;x&lt;/b&gt; | [a](b) `*c*" in page
    assert f"/runs/{family.parent.run_id}" in page
    assert pdeloom.open_dataset(family.folder / "mixed").digest in page
    assert f"{family.parent.scores['line'].rel_l2:.4g}" in page
    assert child.tags["parent"] == "models:/lnop-quick/1"
    assert child.tags["sweep_run_id"] == family.sweep
    assert f"/runs/{family.sweep}{VIEW})" in child.description
    links = re.findall(r"\]\(#(.*?)\)", child.description)
    assert [link.endswith(VIEW) for link in links] == [True] * len(links)
    (used,) = client.get_run(child.run_id).inputs.model_inputs
    assert used.model_id in parent.source


def test_no_credential_reaches_a_card():
    uri = "https://me:secret@host/folder?token=secret"
    card = {
        "datasets": [{"uri": uri, "digest": "0"}],
        "parent": {"reference": uri, "weights_sha256": "", "card": {}},
    }
    model_config = untrained([LINE]).model_config.replace(card=card)
    shown = card_markdown(model_config, "1") + str(card_tags(model_config))
    assert "https://host/folder" in shown
    assert "secret" not in shown


@pytest.mark.parametrize("step", [0, 3])
def test_a_card_says_if_fine_tuning_kept_the_parents_weights(step):
    parent = {"reference": "models:/first/2", "weights_sha256": "", "card": {}}
    model_config = untrained([LINE]).model_config.replace(card={"parent": parent, "step": step})
    assert card_markdown(model_config, "1").startswith("**Fine-tuning changed nothing") == (
        step == 0
    )
    assert ("kept_parent_weights" in card_tags(model_config)) == (step == 0)


def test_the_champion_changes_only_on_equal_terms(client, tmp_path):
    champions = []
    for error, key in [(0.5, "a"), (0.5, "a"), (0.1, "b"), (None, "a"), (0.4, "a")]:
        run_id = add_version(client, tmp_path, "m", validation_rel_l2=error, validation_key=key)
        champions.append(int(client.get_model_version_by_alias("m", "champion").version))
    assert champions == [1, 1, 1, 1, 5]

    # As after a crash between making the version and judging it.
    client.set_registered_model_alias("m", "champion", "1")
    client.delete_model_version_tag("m", "5", VERDICT_TAG)
    register(client, run_id, "m", Location.of(tmp_path / run_id))
    assert len(client.search_model_versions("name = 'm'")) == 5
    assert int(client.get_model_version_by_alias("m", "champion").version) == 5


def test_the_resolved_config_repeats_a_fine_tuning_run_after_its_alias_has_moved(family, client):
    folder = Path(family.child.model.uri).parent
    client.delete_registered_model_alias("lnop-quick", "champion")
    try:
        again = train(folder / "config.yaml", "register_model=false")
        changes = ("horizon=2", f"init_from={os.path.relpath(family.parent.model.uri)}")
        shorter = train(folder / "config.yaml", "register_model=false", *changes)
    finally:
        client.set_registered_model_alias("lnop-quick", "champion", "1")
    first, second, third = (read_model_config(r.model) for r in (family.child, again, shorter))
    assert first.weights_sha256 == second.weights_sha256
    keys = [model_config.card.validation_key for model_config in (first, second, third)]
    assert keys[0] == keys[1] != keys[2]
    assert third.card.parent.reference == family.parent.model.uri


def test_pyfunc_predicts_what_the_folder_does(family, client, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    add_version(client, tmp_path, "plane", [PLANE])
    for name, shape in (("finetune-quick", (1, 1, 10)), ("plane", (1, 1, 6, 4))):
        served = mlflow.pyfunc.load_model(f"models:/{name}/1")
        found = served.predict(served.input_example, params={"steps": 1})
        assert found.shape == shape
        expected = pdeloom.load(f"models:/{name}/1").rollout(served.input_example, 1)
        np.testing.assert_array_equal(found, expected)
    package = Path(mlflow.artifacts.download_artifacts("models:/plane/1"))
    assert "pdeloom" not in (package / "requirements.txt").read_text()


@pytest.mark.integration
def test_mlflow_serves_a_mixed_model_from_the_code_inside_it(family, client, tmp_path):
    package = tmp_path / "package"
    shutil.copytree(mlflow.artifacts.download_artifacts(family.parent.registered), package)
    with (package / "code/pdeloom/__init__.py").open("a") as file:
        file.write(f"open({str(tmp_path / 'imported')!r}, 'w').close()\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = ["-m", "mlflow", "models", "serve", "--env-manager", "local", "-m", str(package)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = psutil.Popen(
        [sys.executable, *serve, "-p", str(port)], env=os.environ | {"PATH": path}
    )

    def post(body):
        headers, url = {"Content-Type": "application/json"}, f"http://127.0.0.1:{port}/invocations"
        while server.poll() is None:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.5)
        with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=300) as r:
            return np.array(json.load(r)["predictions"])

    try:
        assert post((package / "serving_input_example.json").read_bytes()).shape == (1, 1, 6, 4)
        history = waves(LINE, 1)[0]
        body = {"inputs": history[..., None].tolist(), "params": {"source": "line", "steps": 2}}
        expected = pdeloom.load(family.parent.model.uri).rollout(history, 2, "line")
        np.testing.assert_allclose(post(json.dumps(body).encode())[..., 0], expected, atol=1e-6)
    finally:
        for process in [*server.children(recursive=True), server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert (tmp_path / "imported").exists()


def test_a_report_is_logged_with_its_model_and_data(family, client, cli, tmp_path):
    words = ["evaluate", "models:/finetune-quick@champion", "--data", family.folder / "own"]
    words += ["--free-steps", 3]
    found = cli.json(*words, "--split", "train", "--report", tmp_path / "report")
    run = client.get_run(found["run_id"])
    assert {file.path for file in client.list_artifacts(run.info.run_id)} == {
        file.name for file in (tmp_path / "report").iterdir()
    }
    assert run.data.params["model"] == "models:/finetune-quick/1"
    assert run.inputs.dataset_inputs[0].dataset.digest == found["digest"]
    assert "4 of 8 trajectories were training data of this model" in found["warnings"][0]
    assert run.info.run_name.startswith("finetune-quick/1, train, ")
    assert run.info.run_name.endswith("--free-steps 3, on own")
    assert (run.data.params["sources"], run.data.params["free_steps"]) == ("own", "3")
    description = MarkdownIt().render(run.data.tags["mlflow.note.content"])
    assert f"/artifacts/report.html{VIEW}" in description
    assert found["warnings"][0] in description


def nodes(node):
    yield node["kind"], node["name"]
    for child in node["children"]:
        yield from nodes(child)


def test_lineage_leads_to_the_files_and_verify_finds_what_changed(family, client, cli, tmp_path):
    words = ["lineage", "models:/finetune-quick@champion", "--verify"]
    found = cli.json(*words, "--picture", tmp_path / "tree.png")
    assert found["problems"] == []
    assert Image.open(tmp_path / "tree.png").width > 500
    assert [node for node in nodes(found["lineage"]) if node[0] != "code"] == [
        ("model", "models:/finetune-quick/1"),
        ("run", family.child.run_id),
        ("sweep", family.sweep),
        ("dataset", str(family.folder / "own")),
        ("file", str(family.folder / "own.npy")),
        ("model", "models:/lnop-quick/1"),
        ("run", family.parent.run_id),
        ("dataset", str(family.folder / "mixed")),
    ]
    shard = sorted((family.folder / "mixed").rglob("*.arrow"))[-1]
    weights = Path(mlflow.artifacts.download_artifacts("models:/lnop-quick/1")) / "data/model"
    files = [family.folder / "own.npy", weights / "weights.safetensors", shard]
    contents = [file.read_bytes() for file in files]
    try:
        files[0].unlink()
        for file, content in zip(files[1:], contents[1:], strict=True):
            middle = len(content) // 2
            file.write_bytes(content[:middle] + b"damage" + content[middle + 6 :])
        done = cli.run(*words, "--json")
    finally:
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content)
    assert done.returncode == 1
    problems = [(p["kind"], p["status"]) for p in json.loads(done.stdout)["problems"]]
    assert problems == [("file", "missing"), ("model", "changed"), ("dataset", "changed")]


def test_a_copy_knows_its_lineage_and_its_ancestors_data_without_the_store(
    family, home, cli, tmp_path
):
    copy = shutil.copytree(family.child.model.uri, tmp_path / "copy")
    assert ("run", family.parent.run_id) in nodes(cli.json("lineage", copy)["lineage"])
    assert "there is no tracking store" in " ".join(
        cli.run("lineage", copy, "--verify").stdout.split()
    )
    words = ["evaluate", copy, "--data", family.folder / "mixed", "--source", "line"]
    assert cli.json(*words)["warnings"] == []
    (warning,) = cli.json(*words, "--split", "train")["warnings"]
    assert (
        "12 of 12 trajectories were training data of its ancestor models:/lnop-quick/1" in warning
    )
    assert not home.exists()
