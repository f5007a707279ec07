"""The `champion` alias, which moves only to a version that is better on equal terms."""

import math

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from pdeloom.base.home import home
from pdeloom.tracking.model_card import KEY_TAG, VALIDATION_TAG

ALIAS, VERDICT_TAG = "champion", "champion_verdict"


def challenge(client: MlflowClient, version: ModelVersion) -> None:
    """Judge a version once, and keep the reason as a tag."""
    if VERDICT_TAG in version.tags:
        return
    # Runs that end together must not both compare themselves with the old champion.
    with FileLock(home() / "champion.lock"):
        held = client.get_registered_model(version.name).aliases.get(ALIAS)
        rival = None if held is None else client.get_model_version(version.name, held)
        wins, reason = _verdict(version, rival)
        if wins:
            client.set_registered_model_alias(version.name, ALIAS, version.version)
        client.set_model_version_tag(version.name, version.version, VERDICT_TAG, reason)


def _verdict(version: ModelVersion, rival: ModelVersion | None) -> tuple[bool, str]:
    error = float(version.tags.get(VALIDATION_TAG, math.inf))
    if not math.isfinite(error):
        return False, "it has no validation error"
    if rival is None or rival.version == version.version:
        return True, "first with a validation error"
    if version.tags.get(KEY_TAG) != rival.tags.get(KEY_TAG):
        return False, f"validated on other data, frames or grid than version {rival.version}"
    if error < float(rival.tags.get(VALIDATION_TAG, math.inf)):
        return True, f"better than version {rival.version}"
    return False, f"no better than version {rival.version}"
