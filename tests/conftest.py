import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# Tests never reach the developer's cluster, tracking server or cloud.
for name in list(os.environ):
    if name.startswith(("AWS_", "RAY_", "MLFLOW_")) or name == "PDELOOM_STORAGE":
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# The models here are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PDELOOM_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def real_data():
    """The folder of published simulation files."""
    folder = os.environ.get("PDELOOM_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PDELOOM_TEST_DATA does not name a folder of published simulation files")
    return Path(folder)


class Cli:
    """Runs `pdeloom`: in this process, or with `fresh=True` in a new one, as Ray needs."""

    def __init__(self, capfd):
        self._capfd = capfd

    def run(self, *arguments, fresh=False):
        words = [str(word) for word in arguments]
        if fresh:
            command = [sys.executable, "-m", "pdeloom", *words]
            return subprocess.run(command, capture_output=True, text=True, timeout=900)
        from pdeloom.cli.app import app

        self._capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            app(words, prog_name="pdeloom")
        return subprocess.CompletedProcess(words, stopped.value.code, *self._capfd.readouterr())

    def json(self, *arguments, fresh=False):
        done = self.run(*arguments, "--json", fresh=fresh)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *arguments, fresh=False):
        done = self.run(*arguments, fresh=fresh)
        assert done.returncode == 2, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr


@pytest.fixture
def cli(capfd):
    return Cli(capfd)


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """The local stack with its S3 server running. A test starts the other services it needs."""
    from infra.stack import INSTALL_WEED, Stack, find_weed

    if find_weed() is None:
        pytest.skip(f"there is no S3 server to test against; install one: {INSTALL_WEED}")
    stack = Stack(tmp_path_factory.mktemp("stack-home") / "stack")
    stack.start("s3")
    yield stack
    stack.stop()


@pytest.fixture
def s3_bucket(stack, monkeypatch):
    """An empty folder on a real S3 server, with the AWS variables set to reach it."""
    for name, value in stack.exports().items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    return f"s3://pdeloom/test-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="module")
def whole_stack(stack):
    stack.start("mlflow", "ray")
    yield stack
    stack.stop("mlflow", "ray")


@pytest.fixture
def exported(whole_stack, monkeypatch):
    """The whole stack, with its variables set."""
    for name, value in whole_stack.exports().items():
        monkeypatch.setenv(name, value)
    return whole_stack
