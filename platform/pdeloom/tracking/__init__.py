"""MLflow: runs and the model registry."""

import os

# MLflow's own retries block for minutes; the outbox retries instead.
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def configure() -> None:
    """MLflow reads some settings on import, and others later. Python's calls take them back."""
    os.environ.update(_SETTINGS | dict(os.environ))


configure()
