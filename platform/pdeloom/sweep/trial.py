"""One trial: an ordinary training run, watched so that ASHA can stop it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run as Recorded

from pdeloom.base.errors import DivergedError, StoppedError
from pdeloom.base.progress import console
from pdeloom.base.storage import Location, redact
from pdeloom.data.dataset import Dataset, open_dataset
from pdeloom.data.reader import SourceReader
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.saving import load_emulator
from pdeloom.evaluation.cost import ms_per_step
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.evaluation.measures import over_sources
from pdeloom.launch.capacity import Wish
from pdeloom.launch.request import Request
from pdeloom.launch.run import continue_run, run_folder, start_run
from pdeloom.sweep.asha import is_cut, rung_steps
from pdeloom.sweep.ledger import Ledger, Trial
from pdeloom.sweep.settings import SweepSettings
from pdeloom.sweep.space import trial_request
from pdeloom.tracking.server import connect
from pdeloom.training.checkpoints import Checkpoints
from pdeloom.training.config import TrainConfig
from pdeloom.training.events import Event
from pdeloom.training.hardware import driver_device
from pdeloom.training.plan import Plan

PARENT_TAG, NUMBER_TAG, STATE_TAG = "mlflow.parentRunId", "pdeloom.trial", "pdeloom.trial_state"


@dataclass(frozen=True)
class Shared:
    """What all the trials of a sweep have in common."""

    settings: SweepSettings
    # The training config, before a trial's parameters are set in it.
    document: dict[str, Any]
    ledger: Ledger
    parent_id: str


class _Judge:
    """Keeps a trial's score in the ledger as its run goes, and consults ASHA at each rung."""

    def __init__(self, shared: Shared, trial: Trial, config: TrainConfig) -> None:
        self._shared, self.trial, self.cut = shared, trial, False
        self._rungs = rung_steps(config, shared.settings.first_cut)
        # The stretches whose validations are on the common grid and horizon.
        self._comparable = [
            steps
            for stage, steps in zip(config.stages, config.stage_steps(), strict=True)
            if stage.objective == "rollout" and stage.horizon is None
        ]

    def __call__(self, event: Event) -> bool:
        trial, ledger = self.trial, self._shared.ledger
        if self.cut:
            return True
        score = (event.metrics or {}).get(("validation/nrmse", None), math.inf)
        counts = any(steps.start < event.progress <= steps.stop for steps in self._comparable)
        if counts and score < (math.inf if trial.score is None else trial.score):
            self.trial = ledger.write(trial.replace(score=score))
        # An event without metrics opens a stage, however early the one before it has ended.
        due = self._rungs[len(trial.rungs) :]
        if event.metrics is None and due and event.step >= 0 and event.progress >= due[0]:
            self.trial = ledger.write(trial.replace(rungs=(*trial.rungs, trial.score)))
            self.cut = is_cut(self.trial, ledger.trials(), self._shared.settings)
        return self.cut


def run_trial(shared: Shared, number: int) -> Trial:
    """Train, or go on from the newest checkpoint. Only the user's wish to stop is raised."""
    trial, client = shared.ledger.read(number), connect()
    request = trial_request(shared.document, trial.params)
    judge = _Judge(shared, trial, request.config)
    outcome: dict[str, Any]
    try:
        outcome = _train(client, shared, request, judge)
    except StoppedError:
        if not judge.cut:
            raise
        outcome = {"state": "cut"}
    except DivergedError as error:
        outcome = {"state": "diverged", "score": None, "error": str(error)}
    except Exception as error:  # running out of memory, say, must not end the other trials
        outcome = {"state": "failed", "error": redact(f"{type(error).__name__}: {error}")[:1000]}
    trial = judge.trial.replace(**outcome)
    if (recorded := _recorded(client, shared, number)) and (folder := _resumable(recorded)):
        trial = trial.replace(run_id=recorded.info.run_id, ms_per_step=_timed(folder, request))
        client.set_tag(recorded.info.run_id, STATE_TAG, trial.state)
        for key in ("score", "mflop_per_step", "ms_per_step"):
            if (value := getattr(trial, key)) is not None:
                client.log_metric(recorded.info.run_id, f"sweep/{key}", value)
    return shared.ledger.write(trial)


def _train(client: MlflowClient, shared: Shared, request: Request, judge: _Judge) -> dict[str, Any]:
    number, config = judge.trial.number, request.config
    datasets = [open_dataset(entry.location) for entry in request.data]
    if (earlier := _recorded(client, shared, number)) and (folder := _resumable(earlier)):
        plan = Plan.of(config, datasets, request.storage).replace(folder=folder.uri)
        result = continue_run(client, earlier.info.run_id, plan, judge)
    else:
        tags = {PARENT_TAG: shared.parent_id, NUMBER_TAG: str(number)}
        result = start_run(request, tags | {"mlflow.runName": f"trial-{number}"}, judge)

    # The last validations of a run with a decoder were on the decoder's grid, so score it afresh.
    emulator = load_emulator(result.model, config.model.imports).to(driver_device(config))
    readers = validated_sources(datasets, config)
    scores = evaluate(emulator, readers, "validation", factor=config.validation_factor)
    score = over_sources(found.nrmse for found in scores.values())
    if not math.isfinite(score):
        raise DivergedError("Its rollouts of the validation data are not finite.")
    return {"state": "finished", "score": score, "model": str(result.model)}


def _recorded(client: MlflowClient, shared: Shared, number: int) -> Recorded | None:
    """The trial's newest run."""
    experiment = client.get_run(shared.parent_id).info.experiment_id
    query = f"tags.`{PARENT_TAG}` = '{shared.parent_id}' AND tags.`{NUMBER_TAG}` = '{number}'"
    return next(iter(client.search_runs([experiment], query)), None)


def _resumable(run: Recorded) -> Location | None:
    folder = run_folder(run)
    return folder if Checkpoints(folder).steps() else None


def _timed(folder: Location, request: Request) -> float:
    """Where the trial trained: its driver may be on a head without a GPU."""
    config = request.config
    if config.engine == "plain":
        return _time_here(folder, request.data_uris, config)
    from pdeloom.launch.nodes import on_a_worker

    return on_a_worker(
        Wish.of(config, request.descriptions), _time_here, folder, request.data_uris, config
    )


def _time_here(folder: Location, data: list[str], config: TrainConfig) -> float:
    last = Checkpoints(folder).latest(console.print)
    emulator = Emulator.with_weights(last.blueprint, last.weights)
    readers = validated_sources(map(open_dataset, data), config)
    return ms_per_step(emulator.to(driver_device(config)), readers, config.validation_factor)


def validated_sources(datasets: Iterable[Dataset], config: TrainConfig) -> list[SourceReader]:
    readers = (reader for dataset in datasets for reader in dataset.sources.values())
    return [r for r in readers if config.weight(r.name) and r.source.clips("validation")]
