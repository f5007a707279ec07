"""Refusing to train in one of several copies that torchrun, srun or mpirun has started."""

import os
from collections.abc import Iterator
from pathlib import PurePath

import psutil

from pdeloom.base.errors import UsageError


def check_single_process() -> None:
    """Raise a UsageError if a launcher runs this command several times at once.

    The copies would know nothing of each other, so each would train and register the same model.
    """
    for launcher, variable in _size_variables():
        count = os.environ.get(variable, "")
        if not (count.isdecimal() and int(count) > 1):
            continue
        # A Ray job runs once, but inherits the variables of what started Ray on the nodes.
        if launcher == "torchrun" or not _is_started_by_ray():
            raise UsageError(
                f"{launcher} started {count} copies of this command ({variable}={count}), and each "
                "would make the same run. pdeloom starts its own processes: run it once, with "
                f"engine=deepspeed --workers {count}. Under Slurm, ask for one task that has all "
                "the cores or GPUs. For several nodes, start Ray on them and use `ray job submit`."
            )


def _size_variables() -> Iterator[tuple[str, str]]:
    """Each launcher, and the variable in which it tells a process how many it started."""
    # A batch script may export WORLD_SIZE for other programs, but only a launcher sets a rank.
    if "RANK" in os.environ:
        yield "torchrun", "WORLD_SIZE"
    yield "mpirun", "OMPI_COMM_WORLD_SIZE"
    # `srun --pty bash` gives a terminal to its first task alone.
    if not ("SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID") == "0"):
        # SLURM_NTASKS would not do: a batch script has it too, and runs once.
        yield "srun", "SLURM_STEP_NUM_TASKS"
    yield "mpirun", "PMI_SIZE"


def _is_started_by_ray() -> bool:
    """Whether a parent process is a raylet or `ray symmetric-run`."""
    commands = (one.as_dict(["cmdline"])["cmdline"] or [] for one in psutil.Process().parents())
    words = {PurePath(word).name for command in commands for word in command}
    return bool(words & {"raylet", "symmetric-run"})
