"""Delivering the last records of drivers that have died, and marking their runs as killed."""

import shutil
import socket
import time
from contextlib import suppress
from typing import NamedTuple

from filelock import Timeout
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from pdeloom.tracking.outbox import Outbox, outboxes
from pdeloom.tracking.run import HEARTBEAT_SECONDS, HEARTBEAT_TAG, HOST_TAG
from pdeloom.tracking.server import root_cause

_SILENCE_SECONDS = 20 * HEARTBEAT_SECONDS


class Synced(NamedTuple):
    delivered: list[str]
    killed: list[str]
    # Why a run's records could not be delivered, by its id.
    problems: dict[str, str]


def sync(client: MlflowClient) -> Synced:
    result, orphans = Synced([], [], {}), set()
    for folder in sorted(outboxes().glob("*/")):
        outbox = Outbox(client, folder.name)
        with suppress(Timeout), outbox.lock:
            try:
                if outbox.waiting():
                    outbox.deliver()
                    result.delivered.append(outbox.run_id)
            except Exception as error:  # one run's trouble must not hold up the others
                result.problems[outbox.run_id] = root_cause(error)
                continue
            orphans.add(outbox.run_id)
            shutil.rmtree(folder, ignore_errors=True)
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    running = f"attributes.status = 'RUNNING' AND tags.`{HEARTBEAT_TAG}` != ''"
    for run in client.search_runs(experiments, running) if experiments else ():
        died_here = run.info.run_id in orphans and not alive_elsewhere(run)
        if died_here or _silence(run) > _SILENCE_SECONDS:
            # On a shared server it may be another user's, and theirs to end.
            with suppress(MlflowException):
                client.set_terminated(run.info.run_id, "KILLED")
                result.killed.append(run.info.run_id)
    return result


def alive_elsewhere(run: Run) -> bool:
    return bool(
        run.info.status == "RUNNING"
        and run.data.tags.get(HOST_TAG) != socket.gethostname()
        and _silence(run) < 2 * HEARTBEAT_SECONDS
    )


def _silence(run: Run) -> float:
    return time.time() - float(run.data.tags.get(HEARTBEAT_TAG, 0))
