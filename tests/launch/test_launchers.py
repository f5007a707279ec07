import os
import subprocess
import sys

import pytest

from pdeloom import UsageError
from pdeloom.launch.launchers import check_single_process

CHECK = "from pdeloom.launch.launchers import check_single_process; check_single_process()"
SRUN = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}


def exported(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("launcher", "variables"),
    [
        ("torchrun", {"WORLD_SIZE": "4", "RANK": "0"}),
        ("torchrun", {"WORLD_SIZE": "4", "RANK": "3", **SRUN, "SLURM_STEP_NUM_TASKS": "1"}),
        ("srun", SRUN),
        ("srun", {**SRUN, "PMI_SIZE": "4"}),
        ("srun", {**SRUN, "SLURM_PTY_PORT": "1", "SLURM_PROCID": "1"}),
        ("mpirun", {"OMPI_COMM_WORLD_SIZE": "4"}),
        ("mpirun", {"PMI_SIZE": "4"}),
    ],
)
def test_one_of_several_copies_is_refused_with_advice(launcher, variables, monkeypatch):
    exported(monkeypatch, variables)
    with pytest.raises(UsageError, match=f"{launcher} started 4 copies.*--workers 4"):
        check_single_process()


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param({"WORLD_SIZE": "1", "RANK": "0"}, id="torchrun with one process"),
        pytest.param({**SRUN, "SLURM_STEP_NUM_TASKS": "1"}, id="one task of an allocation"),
        pytest.param({"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "WORLD_SIZE": "4"}, id="sbatch"),
        pytest.param({**SRUN, "SLURM_PTY_PORT": "1"}, id="an interactive shell"),
        pytest.param({"OMPI_COMM_WORLD_SIZE": "1", "PMI_SIZE": ""}, id="mpirun with one process"),
    ],
)
def test_a_command_that_runs_once_is_accepted(variables, monkeypatch):
    exported(monkeypatch, variables)
    assert check_single_process() is None


@pytest.mark.parametrize(
    ("parent", "variables", "refused"),
    [
        ("ray/core/raylet", SRUN, False),
        ("symmetric-run", SRUN, False),
        ("another-script", SRUN, True),
        ("ray/core/raylet", {"WORLD_SIZE": "4", "RANK": "0"}, True),
    ],
)
def test_a_job_runs_on_ray_nodes_that_srun_started(parent, variables, refused):
    start = f"import subprocess, sys; subprocess.call([sys.executable, '-c', {CHECK!r}])"
    command = [sys.executable, "-c", start, parent]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert "started 4 copies" in done.stderr if refused else not done.stderr
