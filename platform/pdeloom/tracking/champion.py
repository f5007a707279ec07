"""The `champion` alias, which moves only to a version that is better on equal terms."""

import json
import math
from statistics import fmean

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from pdeloom.base.home import home
from pdeloom.evaluation.metrics import mean_over_sources
from pdeloom.tracking.model_card import FIELDS_TAG, KEY_TAG, NRMSE_TAG, REL_L2_TAG, RETARGETED_TAG

ALIAS, VERDICT_TAG = "champion", "champion_verdict"


def standing(version: ModelVersion) -> str | None:
    if (reason := version.tags.get(VERDICT_TAG)) is None:
        return None
    return f"{'yes' if ALIAS in version.aliases else 'no'}: {reason}"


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
    if not math.isfinite(float(version.tags.get(REL_L2_TAG, math.inf))):
        return False, "it has no validation error"
    if rival is None or rival.version == version.version:
        return True, "first with a validation error"
    if version.tags.get(KEY_TAG) != rival.tags.get(KEY_TAG):
        if RETARGETED_TAG in rival.tags and RETARGETED_TAG not in version.tags:
            return True, f"trained as its config says, which version {rival.version} was not"
        return False, f"validated on other data, frames or grid than version {rival.version}"
    ours, theirs = _errors(version.tags, rival.tags)
    if ours < theirs:
        return True, f"better than version {rival.version}"
    return False, f"no better than version {rival.version}"


def _errors(ours: dict[str, str], theirs: dict[str, str]) -> tuple[float, float]:
    """nRMSE, by the best measure that both versions have recorded."""
    if FIELDS_TAG in ours and FIELDS_TAG in theirs:
        # Their train splits may differ, so both are divided by the spreads of the rival's.
        mine, rivals = json.loads(ours[FIELDS_TAG]), json.loads(theirs[FIELDS_TAG])
        if [*map(len, mine)] == [*map(len, rivals)]:
            return _nrmse(mine, rivals), _nrmse(rivals, rivals)
    tag = NRMSE_TAG if NRMSE_TAG in ours and NRMSE_TAG in theirs else REL_L2_TAG
    return float(ours[tag]), float(theirs.get(tag, math.inf))


def _nrmse(errors: list[list[list[float]]], scales: list[list[list[float]]]) -> float:
    return mean_over_sources(
        fmean(rmse / scale for (rmse, _), (_, scale) in zip(*source, strict=True))
        for source in zip(errors, scales, strict=True)
    )
