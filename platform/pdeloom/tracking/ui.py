"""MLflow's pages for the database in pdeloom's home, served to this machine alone."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import psutil

from pdeloom.base.errors import RunError, UsageError
from pdeloom.tracking.server import registry_uri, tracking_uri

HOST = "127.0.0.1"


@contextmanager
def serving(port: int) -> Iterator[subprocess.Popen[bytes]]:
    """The block begins once the pages are served, and the server ends with it."""
    with socket.socket() as probe:
        if probe.connect_ex((HOST, port)) == 0:
            raise UsageError(f"Port {port} is in use. Choose another with --port.")
    # The addresses go by environment, since a database's may hold a password.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(),
        "MLFLOW_REGISTRY_STORE_URI": registry_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options = ["--host", HOST, "--port", str(port), "--workers", "1"]
    options += ["--no-serve-artifacts", "--uvicorn-opts", "--log-level warning"]
    command = [sys.executable, "-m", "mlflow", "server", *options]
    server = psutil.Popen(command, env=os.environ | settings, stdout=2)
    try:
        while not _answers(port):
            if server.poll() is not None:
                raise RunError("MLflow's server did not start. Its own messages are above.")
            time.sleep(0.25)
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [*server.children(recursive=True), server]
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            psutil.wait_procs(family, timeout=10)


def _answers(port: int) -> bool:
    with suppress(OSError):
        connection = HTTPConnection(HOST, port, timeout=5)
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
