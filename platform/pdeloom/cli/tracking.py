"""`pdeloom ui` and `pdeloom sync`."""

import os
import socket
import sys
from typing import Annotated

import typer

from pdeloom.base.errors import RunError, UsageError
from pdeloom.base.storage import redact
from pdeloom.cli.output import JsonFlag, command


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000, as_json: JsonFlag = False
) -> None:
    """Serve MLflow's pages for runs and models, to this machine only."""
    with command(as_json) as output:
        from pdeloom.tracking import sync as tidying
        from pdeloom.tracking.server import connect, has_server, tracking_uri

        tidying.sync(connect())
        url = redact(tracking_uri()) if has_server() else f"http://127.0.0.1:{port}"
        if not has_server():
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    raise UsageError(f"Port {port} is in use. Choose another with --port.")
        output.show(f"Runs and models are at {url}")
        output.result = {"url": url}
    if not has_server():
        sys.stdout.flush()
        os.dup2(2, 1)
        # The address goes by environment, since a database's may hold a password.
        settings = {
            "MLFLOW_BACKEND_STORE_URI": tracking_uri(),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        arguments = [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts", *options]
        os.execve(sys.executable, arguments, os.environ | settings)


def sync(as_json: JsonFlag = False) -> None:
    """Deliver records that MLflow missed, and mark runs whose driver died as killed."""
    with command(as_json) as output:
        from pdeloom.tracking import sync as tidying
        from pdeloom.tracking.server import connect

        done = tidying.sync(connect())
        output.show(f"Delivered the records of {len(done.delivered)} run(s).")
        output.show(f"Marked {len(done.killed)} dead run(s) as killed.")
        if done.problems:
            raise RunError("\n".join(f"Run {run}: {why}" for run, why in done.problems.items()))
        output.result = {"delivered": done.delivered, "killed": done.killed}
