"""Sweeps under Ray Tune that lose a worker, are interrupted, or lose their head's disk."""

import json
import shutil
import signal
import socket
import sys
from contextlib import suppress
from urllib.request import urlopen

import psutil
import pytest

from pdeloom.base.storage import Location
from pdeloom.training.checkpoints import Checkpoints
from tests.faults.driver import until
from tests.models.hre_support import TINY_HRE, conserving, dataset_of

pytestmark = [pytest.mark.integration, pytest.mark.slow]


def kill_with_children(process):
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def in_the_dashboard(storage):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = psutil.Popen(["optuna-dashboard", storage, "--host=127.0.0.1", f"--port={port}"])

    def study():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/api/studies/1") as reply:
            return json.load(reply)

    try:
        return until(study, 60)["trials"]
    finally:
        kill_with_children(server)


def test_it_goes_on_from_s3_and_repeats_no_finished_trial(
    cli, s3_bucket, stack, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("PDELOOM_STORAGE", f"{s3_bucket}/storage")
    dataset_of(f"{s3_bucket}/data", [conserving((32,))], frames=10)
    words = ["sweep", "sweep-hre-quick", "--data", f"{s3_bucket}/data", "concurrent=1"]
    words += [f"model={json.dumps(TINY_HRE)}", "steps=240", "batch_size=2", "horizon=4"]
    words += ["checkpoint_every=10", "space={seed: [0, 1, 2]}", "pruner=null"]
    runs, log = Location.of(f"{s3_bucket}/storage/runs"), tmp_path / "log"
    with log.open("w") as out:
        first = psutil.Popen([sys.executable, "-m", "pdeloom", *words], stdout=out, stderr=out)

    def finished_and_begun():
        assert first.poll() is None, log.read_text()
        newest = {run: (runs / run / "checkpoints").children()[-1:] for run in runs.children()}
        begun = [
            run for run, last in newest.items() if ["step-000000030"] < last < ["step-000000200"]
        ]
        return len(newest) == 2 and begun and (*(newest.keys() - set(begun)), *begun)

    try:
        done, begun = until(finished_and_begun)
    finally:
        kill_with_children(first)
    model = (runs / done / "model/model.json").read()
    shutil.rmtree(home)

    result = cli.json(*words, fresh=True)
    assert [trial["state"] for trial in result["trials"]] == ["finished"] * 3
    assert [trial["model"] for trial in result["trials"][:2]] == [
        str(runs / run / "model") for run in (done, begun)
    ]
    assert len(runs.children()) == 3
    assert (runs / done / "model/model.json").read() == model
    assert result["best"]["registered"]
    shown = in_the_dashboard(result["study"]["storage"])
    assert [trial["values"][0] for trial in shown] == [t["score"] for t in result["trials"]]
    assert all(len(trial["intermediate_values"]) >= 12 for trial in shown)
    stored = [runs.fs.cat_file(path) for path in runs.fs.find(f"{s3_bucket}/storage/sweeps")]
    assert stored
    assert not any(stack.settings["secret"].encode() in content for content in stored)


def test_a_trial_outlives_its_worker_and_goes_on_after_ctrl_c(cli, home, tmp_path):
    dataset_of(tmp_path / "data", [conserving((32,))], frames=10)
    words = ["sweep", "sweep-hre-quick", "--data", str(tmp_path / "data"), "space={seed: [0]}"]
    words += [f"model={json.dumps(TINY_HRE)}", "steps=1200", "batch_size=2", "horizon=4"]
    words += ["checkpoint_every=10", "stages=[{rollout: 4}]"]
    with (log := tmp_path / "log").open("w") as out:
        first = psutil.Popen([sys.executable, "-m", "pdeloom", *words], stdout=out, stderr=out)

    def saved():
        assert first.poll() is None, log.read_text()
        folders = map(Location.of, home.glob("runs/*"))
        return max((step for run in folders for step in Checkpoints(run).steps()), default=0)

    def is_worker(process):
        with suppress(psutil.Error):
            return "work_alone" in " ".join(process.cmdline())

    try:
        until(saved)
        (worker,) = filter(is_worker, first.children(recursive=True))
        worker.kill()
        lost_at = saved()
        until(lambda: saved() > lost_at + 20)
        first.send_signal(signal.SIGINT)
        assert first.wait(120) == 1
    finally:
        with suppress(psutil.NoSuchProcess):
            kill_with_children(first)
    assert "Run the same command again" in log.read_text()
    done = cli.run(*words, "engine=plain", "--json")
    assert "Resuming from step" in done.stderr
    (trial,) = json.loads(done.stdout)["trials"]
    assert (trial["number"], trial["state"], trial["steps"]) == (0, "finished", 1200)
    assert len(list(home.glob("runs/*"))) == 1
