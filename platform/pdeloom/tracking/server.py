"""Reaching MLflow: the server at `MLFLOW_TRACKING_URI`, or a database in pdeloom's home."""

import logging
import os
from contextlib import suppress
from unittest.mock import patch

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pdeloom.base.errors import UsageError
from pdeloom.base.home import home
from pdeloom.base.storage import Location, redact


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def has_server() -> bool:
    return tracking_uri().startswith(("http://", "https://", "databricks"))


def connect() -> MlflowClient:
    """A client whose store has answered."""
    uri = tracking_uri()
    # It logs, with a traceback, the errors that it also raises.
    logging.getLogger("mlflow.store").setLevel(logging.CRITICAL)
    home().mkdir(parents=True, exist_ok=True)
    # Parts of MLflow look a model's files up through this global, not through the client.
    # Setting it also sets a variable, which would outlast a change of PDELOOM_HOME.
    with patch.dict(os.environ):
        mlflow.set_tracking_uri(uri)
    try:
        # Two processes that open a new database at once crash in its migration.
        with FileLock(home() / "mlflow.lock"):
            client = MlflowClient(uri, uri)
            client.search_experiments(max_results=1)
            client.search_registered_models(max_results=1)
    except Exception as error:  # HTTP, SQL drivers and MLflow each raise their own kinds
        raise UsageError(
            f"Cannot reach MLflow at {redact(uri)} ({root_cause(error)}). Start it, or "
            "unset MLFLOW_TRACKING_URI to record runs on this machine."
        ) from None
    return client


def root_cause(error: BaseException) -> str:
    """One line on what went wrong, from beneath MLflow's and its libraries' wrappers."""
    while error.__cause__:
        error = error.__cause__
    return redact(str(error)).partition("\n")[0][:200] or type(error).__name__


def experiment_id(client: MlflowClient, name: str, storage: Location) -> str:
    if client.get_experiment_by_name(name) is None:
        # Without a server to choose, MLflow would put artifacts in the current folder.
        artifacts = None if has_server() else (storage / "artifacts").uri
        with suppress(MlflowException):  # another run may have just created it
            client.create_experiment(name, artifacts)
    experiment = client.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage != "active":
        raise UsageError(
            f"The MLflow experiment '{name}' was deleted or cannot be created. Restore it, or "
            "choose another with name=..."
        )
    return str(experiment.experiment_id)


def ui_hint() -> str:
    return f"open {redact(tracking_uri())}" if has_server() else "pdeloom ui"
