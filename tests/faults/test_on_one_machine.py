"""Embedded runs: what they leave behind, and whom they talk to."""

import os
import re
import shutil
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests.faults.driver import Experiment, until

pytestmark = [pytest.mark.integration, pytest.mark.slow]


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """Fails if any process that the test's runs started outlives them."""
    mark = uuid.uuid4().hex
    monkeypatch.setenv("STARTED_BY_TEST", mark)
    # Otherwise Ray writes its workers' titles over their environment.
    monkeypatch.setenv("SPT_NOENV", "1")

    def survivors():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("STARTED_BY_TEST") == mark:
                    found.append(process.cmdline())
        return found

    experiment = Experiment(tmp_path, tmp_path / "data")
    yield experiment
    experiment.end_all()
    with suppress(AssertionError):
        until(lambda: not survivors(), 10)
    assert survivors() == []


def test_two_runs_at_once_on_a_new_home_both_finish(experiment, home):
    assert not home.exists()
    first, second = experiment.start("--workers", 1), experiment.start("--workers", 1)
    assert first.result()["registered"] != second.result()["registered"]
    experiment.assert_undisturbed(runs=2)


def test_ctrl_c_saves_and_the_run_goes_on(experiment):
    driver = experiment.start("--workers", 2, "checkpoint_every=1000")
    driver.wait_for(lambda: "Stage 1" in driver.log)
    os.killpg(driver.process.pid, signal.SIGINT)
    assert driver.process.wait(120) == 1
    assert driver.checkpoints.steps()[-1] > 0
    assert "Traceback" not in driver.log
    experiment.resume("engine=plain", "workers=1")
    experiment.assert_undisturbed()


def test_a_diverging_run_fails_once_and_plainly(experiment):
    driver = experiment.start("--workers", 2, "optimizer.lr=1e30")
    assert driver.process.wait(300) == 1
    assert "non-finite" in driver.log
    assert not re.search("Traceback|Starting again", driver.log)


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_an_embedded_run_stays_on_loopback_and_keeps_secrets(
    experiment, home, tmp_path, monkeypatch, request
):
    # What an earlier `ray start` leaves. Ray's sockets need a short path.
    request.addfinalizer((earlier := TemporaryDirectory()).cleanup)
    monkeypatch.setenv("RAY_TMPDIR", earlier.name)
    Path(earlier.name, "ray").mkdir()
    Path(earlier.name, "ray/ray_current_cluster").write_text("127.0.0.9:9")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := uuid.uuid4().hex)
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "-qq", "--seccomp-bpf", "-yy", "-o", trace]
    strace += ["-e", "trace=connect,listen,sendto,sendmsg", "-e", "signal=none", "-s", "0"]
    driver = experiment.start("--workers", 2, "steps=5", "--data", recipe(tmp_path), prefix=strace)
    driver.result()
    calls = trace.read_text()
    reached = re.findall(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"', calls)
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?(.*?)\]?:\d+\]>", calls)
    assert len(reached) > 10 < len(listening)
    addresses = {*listening, *(v4 or v6 for v4, v6 in reached)}
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert secret.encode() not in stored + driver.log.encode()


def recipe(folder):
    source = "{equation: burgers, grid: [8, 8], dt: 0.05, frames: 8, train: 4, test: 1}"
    (folder / "recipe.yaml").write_text(f"sources: {{burgers: {source}}}")
    return folder / "recipe.yaml"


def test_a_full_disk_stops_the_run_and_it_resumes(experiment, home):
    home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", home]).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        driver = experiment.start("engine=plain")
        driver.reach(5)
        driver.process.suspend()
        with suppress(OSError), (home / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        driver.process.resume()
        assert driver.process.wait(200) == 1
        assert "No space left" in driver.log
        assert "Traceback" not in driver.log
        (home / "ballast").unlink()
        experiment.resume()
        experiment.assert_undisturbed()
    finally:
        experiment.end_all()
        subprocess.run(["umount", "--lazy", home], check=True)
