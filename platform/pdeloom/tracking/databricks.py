"""The names that Databricks and its Unity Catalog require of experiments and models."""

import os
import re

from mlflow.utils.databricks_utils import get_databricks_host_creds
from mlflow.utils.rest_utils import http_request_safe

from pdeloom.base.errors import UsageError

SCHEMA_VARIABLE = "PDELOOM_UC_SCHEMA"
# The longest value of a tag in Unity Catalog.
TAG_LIMIT = 256
_LEVEL = r"[\w-]+"


def workspace_path(name: str, tracking_uri: str) -> str:
    """An experiment is a path in the workspace: by default, in the user's own folder."""
    if name.startswith("/"):
        return name
    login = get_databricks_host_creds(tracking_uri)
    user = http_request_safe(login, "/api/2.0/preview/scim/v2/Me", "GET").json()["userName"]
    return f"/Users/{user}/{name}"


def catalog_name(name: str) -> str:
    """A model in Unity Catalog is CATALOG.SCHEMA.NAME."""
    if re.fullmatch(rf"{_LEVEL}\.{_LEVEL}\.{_LEVEL}", name):
        return name
    schema = os.environ.get(SCHEMA_VARIABLE, "").strip()
    if not re.fullmatch(rf"{_LEVEL}\.{_LEVEL}", schema):
        now = f"is '{schema}'" if schema else "is not set"
        raise UsageError(
            f"Unity Catalog needs a catalog and a schema for the model '{name}', and "
            f"{SCHEMA_VARIABLE} {now}. Set it to CATALOG.SCHEMA, such as main.default."
        )
    return f"{schema}.{name.replace('.', '_')}"
