"""The batch script under a real Slurm of one node, in a network namespace of its own."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import pytest

from pdeloom.tracking.server import connect
from tests.support import REPOSITORY, TINY_LNO, describe, wave_dataset

pytestmark = [pytest.mark.integration, pytest.mark.slow]

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
# A requeued job waits until its credential has expired.
AuthInfo=cred_expire=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
# Slurm resolves no name on a machine whose only address is 127.0.0.1.
NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo ready && exec cat"


def wait_until(is_done, seconds=240):
    deadline = time.monotonic() + seconds
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Runs one of Slurm's commands, and gives what it printed."""
    if os.geteuid() or not (shutil.which("slurmctld") and shutil.which("slurmd")):
        pytest.skip("it needs root, and Debian's slurmctld, slurmd and slurm-client")
    host = socket.gethostname().partition(".")[0]
    (tmp_path / "slurm.conf").write_text(CONFIG.format(host=host, folder=tmp_path))
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with ExitStack() as started:

        def start(*words, **pipes):
            process = started.enter_context(subprocess.Popen(words, **pipes))
            started.callback(process.terminate)
            return process

        def run(*words):
            return subprocess.run([*inside, *words], capture_output=True, text=True).stdout.strip()

        network = start("unshare", "--net", "sh", "-c", NETWORK, stdin=PIPE, stdout=PIPE)
        assert network.stdout.readline() == b"ready\n"
        inside = ["nsenter", f"--net=/proc/{network.pid}/ns/net"]
        start(*inside, "slurmctld", "-D")
        start(*inside, "slurmd", "-D")
        wait_until(lambda: run("sinfo", "--noheader", "--format=%T") == "idle", 30)
        yield run
        run("scancel", "--full", "--signal=KILL", "--name=pdeloom")


@pytest.mark.parametrize(
    ("signal", "engine"),
    [(["scancel", "--batch", "--signal=USR1"], "deepspeed"), (["scontrol", "requeue"], "plain")],
    ids=["time limit", "pre-emption"],
)
def test_a_requeued_job_ends_in_the_undisturbed_runs_weights(slurm, cli, tmp_path, signal, engine):
    wave_dataset(tmp_path / "data", [describe("line", (8,))])
    words = ["lnop-quick", "--data", str(tmp_path / "data"), f"model={json.dumps(TINY_LNO)}"]
    words += [f"engine={engine}", "batch_size=4", "steps=600", "free_steps=0"]
    log, script = tmp_path / "log", REPOSITORY / "infra/slurm.sbatch"
    job = slurm("sbatch", "--parsable", f"--output={log}", "--cpus-per-task=2", script, *words)
    wait_until(lambda: log.exists() and "Stage 1" in log.read_text())
    slurm(*signal, job)
    wait_until(lambda: not slurm("squeue", "--noheader", f"--jobs={job}"))

    assert "Restarts=1" in (state := slurm("scontrol", "show", "job", job))
    assert "JobState=COMPLETED" in state, log.read_text()
    client = connect()
    (resumed,) = client.search_runs([client.get_experiment_by_name("lnop-quick").experiment_id])
    assert f"Going on with run {resumed.info.run_id}" in log.read_text()
    whole = Path(cli.json("train", *words, fresh=True)["model"])
    (weights,) = whole.glob("*.safetensors")
    again = Path(resumed.data.tags["pdeloom.folder"], whole.name, weights.name)
    assert again.read_bytes() == weights.read_bytes()
