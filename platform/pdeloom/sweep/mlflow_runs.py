"""A sweep's runs in MLflow: a child for each trial, under a parent that shows the winner."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Param, ViewType
from mlflow.entities import Run as Recorded
from mlflow.exceptions import MlflowException

from pdeloom.data.dataset import Dataset
from pdeloom.launch.request import Request
from pdeloom.launch.run import FOLDER_TAG
from pdeloom.sweep.request import SweepRequest
from pdeloom.sweep.settings import EXTENSIBLE
from pdeloom.sweep.space import format_params, trial_request
from pdeloom.sweep.study import Trial
from pdeloom.tracking.run import Run, flattened
from pdeloom.training.config import OPERATIONAL, TrainConfig

SWEEP_TAG, WINNER_TAG = "pdeloom.sweep", "pdeloom.winner"
PARENT_TAG, NUMBER_TAG, STATE_TAG = "mlflow.parentRunId", "pdeloom.trial", "pdeloom.trial_state"
NAME_TAG, DESCRIPTION_TAG = "mlflow.runName", "mlflow.note.content"


def find_run(client: MlflowClient, run_id: str | None) -> Recorded | None:
    """None if this tracking store does not know it, as after the loss of a head's disk."""
    try:
        return client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def children(client: MlflowClient, parent_id: str) -> list[Recorded]:
    """Newest first."""
    experiment = client.get_run(parent_id).info.experiment_id
    query = f"tags.`{PARENT_TAG}` = '{parent_id}'"
    return list(client.search_runs([experiment], query, ViewType.ACTIVE_ONLY, 50_000))


def trial_tags(parent_id: str, trial: Trial) -> dict[str, str]:
    # A table of runs shows few characters of a name.
    short = {key.removeprefix("model."): value for key, value in trial.params.items()}
    number = str(trial.number) if trial.repeat_of is None else f"repeat-{trial.number}"
    return {PARENT_TAG: parent_id, NUMBER_TAG: number, NAME_TAG: format_params(short)[:200]}


def recreate_run(client: MlflowClient, parent_id: str, trial: Trial, request: Request) -> Recorded:
    """For a trial whose run is lost. Its curves are lost with it, apart from the study's."""
    experiment = client.get_run(parent_id).info.experiment_id
    tags = trial_tags(parent_id, trial) | {FOLDER_TAG: str(request.storage / str(trial.folder))}
    with Run.create(client, experiment, request.config.model_dump(mode="json"), tags=tags) as run:
        for step, error in trial.intermediate_values.items():
            run.log(step, {("validation/nrmse", None): error})
    if trial.state in ("cut", "diverged", "failed"):
        client.set_terminated(run.id, "KILLED" if trial.state == "cut" else "FAILED")
    log_outcome(client, trial.replace(run_id=run.id))
    return client.get_run(run.id)


def log_outcome(client: MlflowClient, trial: Trial) -> None:
    figures = {key: getattr(trial, key) for key in ("score", "mflop_per_step", "ms_per_step")}
    if trial.state != "finished":
        # Sorting by the score must not rank a half-trained model among the finished ones.
        del figures["score"]
    # The study has it all, so an outage of MLflow must not fail the trial.
    with suppress(MlflowException):
        if trial.run_id and trial.state != "running":
            client.set_tag(trial.run_id, STATE_TAG, trial.state)
            for key, value in figures.items():
                if value is not None:
                    client.log_metric(trial.run_id, f"sweep/{key}", value)


def runs_of(parent: Run, trials: Sequence[Trial], document: dict[str, Any]) -> dict[int, str]:
    """The id of each trial's run, by its number. Those that are lost or deleted are made again."""
    found = children(parent.client, parent.id)
    known = {run.info.run_id for run in found}
    by_number = {run.data.tags.get(NUMBER_TAG): run for run in reversed(found)}
    runs = {}
    for trial in (trial for trial in trials if trial.folder):
        if trial.run_id in known:
            runs[trial.number] = str(trial.run_id)
        else:
            run = by_number.get(str(trial.number)) or recreate_run(
                parent.client, parent.id, trial, trial_request(document, trial.params)
            )
            runs[trial.number] = run.info.run_id
    return runs


def create_parent(
    client: MlflowClient,
    experiment: str,
    request: SweepRequest,
    datasets: Sequence[Dataset],
    identity: str,
) -> Run:
    """MLflow never changes a parameter, so those of the config wait until there is a winner."""
    settings = request.settings.model_dump(mode="json", exclude=EXTENSIBLE)
    keys = ", ".join(key.removeprefix("model.") for key in request.settings.space)
    tags = {SWEEP_TAG: identity, NAME_TAG: f"sweep of {keys}"[:200]}
    return Run.create(client, experiment, settings, datasets, tags)


def log_winner(parent: Run, config: TrainConfig) -> None:
    known = parent.client.get_run(parent.id).data.params
    settings = config.model_dump(mode="json", exclude={*OPERATIONAL, "register_model"})
    new = [Param(key, value) for key, value in flattened(settings) if key not in known]
    parent.client.log_batch(parent.id, params=new)
