"""Reaching MLflow: the server at `MLFLOW_TRACKING_URI`, or a database in pdeloom's home."""

import getpass
import hashlib
import logging
import os
import re
from contextlib import suppress
from urllib.parse import urlsplit

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_EXPERIMENT_KIND

from pdeloom.base.environment import restored_environment
from pdeloom.base.errors import UsageError
from pdeloom.base.home import home
from pdeloom.base.storage import Location, redact
from pdeloom.tracking import configure
from pdeloom.tracking.databricks import catalog_name, workspace_path
from pdeloom.tracking.markdown import VIEW

# MLflow forgets the address's view at the first click, and remembers only that of its switch.
VIEW_HINT = 'If MLflow hides runs and the registry, choose "Model training" at its top left.'


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def registry_uri() -> str:
    """As in MLflow, a Databricks workspace's registry is Unity Catalog unless another is named."""
    usual = re.sub(r"^databricks(?=:|$)", "databricks-uc", tracking_uri())
    return os.environ.get("MLFLOW_REGISTRY_URI") or usual


def on_databricks() -> bool:
    return tracking_uri().startswith("databricks")


def uses_unity_catalog() -> bool:
    return registry_uri().startswith("databricks-uc")


def registered_name(name: str) -> str:
    """What the registry calls the model of this name."""
    return catalog_name(name) if uses_unity_catalog() else name


def has_server() -> bool:
    return tracking_uri().startswith(("http://", "https://", "databricks"))


def connect() -> MlflowClient:
    """A client whose store has answered."""
    configure()
    uri = tracking_uri()
    # It logs, with a traceback, the errors that it also raises.
    logging.getLogger("mlflow.store").setLevel(logging.CRITICAL)
    home().mkdir(parents=True, exist_ok=True)
    # Parts of MLflow look a model's files up through this global, not through the client.
    # Setting it also sets a variable, which would outlast a change of PDELOOM_HOME.
    with restored_environment():
        mlflow.set_tracking_uri(uri)
        mlflow.set_registry_uri(registry_uri())
    asked = uri, "MLFLOW_TRACKING_URI"
    try:
        # Two processes that open a new database at once crash in its migration.
        with FileLock(home() / "mlflow.lock"):
            client = MlflowClient(uri, registry_uri())
            client.search_experiments(max_results=1)
            asked = asked if registry_uri() == uri else (registry_uri(), "MLFLOW_REGISTRY_URI")
            client.search_registered_models(max_results=1)
    except Exception as error:  # HTTP, SQL drivers and MLflow each raise their own kinds
        raise _unusable(*asked, error) from None
    return client


def _unusable(uri: str, variable: str, error: Exception) -> UsageError:
    if uri.startswith("databricks"):
        return UsageError(
            f"Cannot use the Databricks workspace at {variable}={redact(uri)} "
            f"({root_cause(error)}). Check DATABRICKS_HOST and DATABRICKS_TOKEN, or the profile."
        )
    if isinstance(error, MlflowException) and error.get_http_status_code() in (401, 403):
        return UsageError(
            f"MLflow at {redact(uri)} does not accept this login, or needs one. Set "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
        )
    return UsageError(
        f"Cannot reach MLflow at {redact(uri)} ({root_cause(error)}). Start it, or "
        f"unset {variable} to record runs on this machine."
    )


def is_denied(error: BaseException) -> bool:
    return isinstance(error, MlflowException) and error.get_http_status_code() == 403


def name_and_fallback(name: str) -> tuple[str, str]:
    """The name, and the one to fall back to if another user of a shared server owns that."""
    given = os.environ.get("MLFLOW_TRACKING_USERNAME") or urlsplit(tracking_uri()).username
    user = given or getpass.getuser()
    # Some services take a token in the place of a user's name.
    if not re.fullmatch(r"[\w.-]{1,19}", user, re.A):
        user = hashlib.sha256(user.encode()).hexdigest()[:8]
    return name, f"{name}-{user}"


def root_cause(error: BaseException) -> str:
    """One line on what went wrong, from beneath MLflow's and its libraries' wrappers."""
    while error.__cause__:
        error = error.__cause__
    return redact(str(error)).partition("\n")[0][:200] or type(error).__name__


def experiment_id(client: MlflowClient, name: str, storage: Location, chosen: bool = False) -> str:
    """An experiment that this user may add runs to. One that was `chosen` has no fallback."""
    for candidate in [name] if chosen else name_and_fallback(name):
        try:
            found = _experiment(client, candidate, storage)
            # It takes the same permission as a new run.
            client.set_experiment_tag(found, "pdeloom", "true")
        except MlflowException as error:
            if not is_denied(error):
                raise
        else:
            return found
    raise UsageError(
        f"You may not add runs to the MLflow experiment '{candidate}'. Ask its owner for the "
        "permission EDIT, or choose another with experiment=..."
    )


def _experiment(client: MlflowClient, name: str, storage: Location) -> str:
    name = workspace_path(name, tracking_uri()) if on_databricks() else name
    if (experiment := client.get_experiment_by_name(name)) is None:
        # Without a server to choose, MLflow would put artifacts in the current folder.
        artifacts = None if has_server() else (storage / "artifacts").uri
        kind = {MLFLOW_EXPERIMENT_KIND: "custom_model_development"}
        try:
            return str(client.create_experiment(name, artifacts, kind))
        except MlflowException as error:
            # Another run may have just created it.
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise UsageError(
                    f"MLflow refuses to create the experiment '{name}' ({root_cause(error)}). "
                    "Choose another with experiment=..."
                ) from None
    if experiment.lifecycle_stage != "active":
        raise UsageError(
            f"The MLflow experiment '{name}' was deleted. Restore it, or choose another with "
            "experiment=..."
        )
    return str(experiment.experiment_id)


def runs_page(client: MlflowClient) -> str:
    """The page of the experiment with the newest run, relative to the server's address."""
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    newest = client.search_runs(experiments, max_results=1) if experiments else []
    place = f"/{newest[0].info.experiment_id}/runs" if newest else ""
    return f"/#/experiments{place}{VIEW}"


def ui_hint(run_id: str) -> str:
    if not has_server():
        return "pdeloom ui"
    place, name = "", "Experiments"
    with suppress(UsageError, MlflowException):
        experiment = (client := connect()).get_run(run_id).info.experiment_id
        place, name = f"/{experiment}/runs", client.get_experiment(experiment).name
    if on_databricks():
        return f"open {name} in your Databricks workspace"
    return f"open {redact(tracking_uri()).rstrip('/')}/#/experiments{place}{VIEW}\n{VIEW_HINT}"
