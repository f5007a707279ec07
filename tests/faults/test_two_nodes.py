"""Two Ray nodes in network namespaces of their own, with no folder in common."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from infra.stack import Stack, find_weed
from tests.faults.driver import Experiment, train_workers, until
from tests.support import REPOSITORY

pytestmark = [pytest.mark.integration, pytest.mark.slow]

HEAD, SECOND = "10.77.0.1", "10.77.0.2"
PLACES = [os.environ["PATH"], REPOSITORY / ".tools/bin", *Path("/usr/lib/postgresql").glob("*/bin")]
INITDB = shutil.which("initdb", path=os.pathsep.join(map(str, PLACES)))


def run(*words):
    subprocess.run([str(word) for word in words], check=True)


@contextmanager
def postgres():
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    control = [*as_nobody, Path(INITDB).with_name("pg_ctl"), "--wait", "--silent"]
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 65534, 65534)
        run(*as_nobody, INITDB, "--no-sync", "--auth=trust", "--username=mlflow", folder)
        run(*control, "-D", folder, "-l", f"{folder}/log", "-o", f"-k {folder}", "start")
        try:
            yield "postgresql+psycopg://mlflow@127.0.0.1/postgres"
        finally:
            run(*control, "-D", folder, "-m", "immediate", "stop")


class SecondNode:
    """A Ray node behind a veth pair, with a temporary folder of its own."""

    def __init__(self, stack):
        script = (
            "until ip link show far >/dev/null 2>&1; do sleep 0.1; done;"
            f"ip link set lo up; ip address add {SECOND}/24 dev far; ip link set far up;"
            # The checkout may itself lie in the folder that is hidden.
            f"cd '{REPOSITORY}'; mount -t tmpfs tmpfs {tempfile.gettempdir()};"
            f"mkdir -p '{REPOSITORY}'; mount --no-canonicalize --rbind . '{REPOSITORY}'; cd /;"
            f"exec {sys.executable} -m ray.scripts.scripts start --block --num-cpus=1"
            f" --address={stack.exports()['RAY_ADDRESS']} --node-ip-address={SECOND}"
            f" --object-store-memory={256 << 20} --dashboard-agent-listen-port=0"
        )
        self.process = psutil.Popen(["unshare", "--net", "--mount", "sh", "-c", script], cwd="/")
        own = Path("/proc/self/ns/net").readlink()
        until(lambda: Path(f"/proc/{self.process.pid}/ns/net").readlink() != own)
        run("ip", "link", "add", "near", "type", "veth", "peer", "far", "netns", self.process.pid)
        run("ip", "link", "set", "near", "master", "switch", "up")

    def vanish(self):
        """The cable goes first, so that nothing tells the other node."""
        subprocess.run(["ip", "link", "delete", "near"], stderr=subprocess.DEVNULL)
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_a_run_survives_the_loss_and_return_of_a_node(request, tmp_path, monkeypatch, cli):
    if not (os.geteuid() == 0 and INITDB and find_weed() and shutil.which("unshare")):
        pytest.skip("needs root on Linux, SeaweedFS and PostgreSQL")
    if not os.environ.get("IN_OWN_NETWORK"):
        inner = [sys.executable, "-m", "pytest", "-q", "--tb=short", request.node.nodeid]
        subprocess.run(
            ["unshare", "--net", *inner], env=os.environ | {"IN_OWN_NETWORK": "1"}, check=True
        )
        return
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "switch", "address", "02:00:00:00:00:01", "up", "type", "bridge")
    run("ip", "address", "add", f"{HEAD}/24", "dev", "switch")
    with postgres() as database, ExitStack() as cleanup:
        monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
        stack = Stack(tmp_path / "stack", HEAD, database)
        cleanup.callback(stack.stop)
        stack.start()
        for name, value in stack.exports().items():
            monkeypatch.setenv(name, value)
        cleanup.callback((node := SecondNode(stack)).vanish)
        experiment = Experiment(tmp_path, "s3://pdeloom/data")
        cleanup.callback(experiment.end_all)

        driver = experiment.start("--workers", 2, "wait_for_workers=300")
        driver.reach(10)
        assert len(train_workers(node.process)) == 1
        node.vanish()
        driver.wait_for(lambda: "Waiting up to" in driver.log.partition("A worker was lost")[2])
        cleanup.callback(SecondNode(stack).vanish)
        experiment.assert_undisturbed()

        local = cli.refusal("train", experiment.config, "--data", tmp_path / "copy", fresh=True)
        assert "is on one node's disk" in local
        monkeypatch.delenv("MLFLOW_TRACKING_URI")
        assert "sqlite file" in cli.refusal("train", experiment.config, fresh=True)
