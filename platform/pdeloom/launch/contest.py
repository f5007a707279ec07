"""Training several configs for the same time each, at the better of some learning rates."""

import hashlib
import json
import math
import uuid
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from mlflow import MlflowClient

from pdeloom.base.errors import DivergedError, RunError
from pdeloom.base.progress import console
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.emulator.saving import read_blueprint
from pdeloom.launch.request import Request
from pdeloom.launch.run import (
    experiment_of,
    open_data,
    run_folder,
    start_run,
    train_plan,
    workers_for,
)
from pdeloom.tracking.run import Run
from pdeloom.tracking.server import connect
from pdeloom.training.config import FittedConfig
from pdeloom.training.events import Recorder
from pdeloom.training.initial import initial_emulator, prepare
from pdeloom.training.plan import Plan, RunData

_IDENTITY_TAG = "pdeloom.contest"
# A pilot run times this many steps of each stage, and then about this share of the budget.
_FIRST_STEPS, _PILOT_SHARE, _LONGEST_PILOT = 4, 0.06, 60


class Attempt(NamedTuple):
    """A config at one learning rate."""

    name: str
    lr: float
    run_id: str | None
    # None if it diverged.
    model: str | None
    validation_nrmse: float = math.inf
    validation_rel_l2: float = math.inf
    chosen: bool = False


def hold_contest(
    requests: Sequence[Request], seconds: float, lr_scales: Sequence[float]
) -> list[Attempt]:
    """Runs that an earlier call has finished are not repeated."""
    client, attempts = connect(), []
    for request in requests:
        with workers_for(request.config, request.descriptions, request.places):
            tried = _try_rates(client, request, open_data(request), seconds, lr_scales)
        best = min(tried, key=lambda attempt: (not attempt.model, attempt.validation_nrmse))
        attempts += [one._replace(chosen=one is best and bool(one.model)) for one in tried]
        if best.model and request.config.register_model:
            with Run(client, str(best.run_id)) as run:
                run.register(best.name, Location.of(best.model))
    if not any(attempt.chosen for attempt in attempts):
        raise RunError("Every run diverged. Try a lower --lr-scale.")
    return attempts


def _try_rates(
    client: MlflowClient,
    request: Request,
    datasets: Sequence[Dataset],
    seconds: float,
    lr_scales: Sequence[float],
) -> list[Attempt]:
    config, steps, attempts = request.config, None, []
    experiment = experiment_of(client, request)
    for lr in dict.fromkeys(float(f"{config.optimizer.lr * scale:.3g}") for scale in lr_scales):
        trial = config.replace(optimizer=config.optimizer.replace(lr=lr), register_model=False)
        decisive = [trial.decisive(), seconds, [data.digest for data in datasets]]
        identity = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:16]
        query = f"tags.`{_IDENTITY_TAG}` = '{identity}' AND attributes.status = 'FINISHED'"
        if earlier := next(iter(client.search_runs([experiment], query)), None):
            run_id, model = earlier.info.run_id, run_folder(earlier) / "model"
            console.print(f"{config.name} at the rate {lr:g} is done already: run {run_id}.")
        else:
            steps = steps or _steps_within(request, datasets, seconds)
            sized = _with_steps(trial, steps)
            try:
                result = start_run(replace(request, config=sized), {_IDENTITY_TAG: identity})
            except DivergedError as error:
                console.print(f"{config.name} at the rate {lr:g}: {error}")
                attempts.append(Attempt(config.name, lr, None, None))
                continue
            run_id, model = result.run_id, result.model
        card = read_blueprint(model).card
        errors = (card.validation_nrmse, card.validation_rel_l2)
        nrmse, rel_l2 = (math.inf if error is None else error for error in errors)
        attempts.append(Attempt(config.name, lr, run_id, model.uri, nrmse, rel_l2))
    return attempts


def _with_steps(config: FittedConfig, steps: int) -> FittedConfig:
    every = max(1, round(config.validate_every * steps / config.steps))
    return config.replace(steps=steps, validate_every=every)


def _steps_within(request: Request, datasets: Sequence[Dataset], seconds: float) -> int:
    """How many steps fill the time, as pilot runs on the same workers find it."""
    stages = request.config.stages
    each = _pilot(request, datasets, [_FIRST_STEPS] * len(stages))
    allowed = min(_PILOT_SHARE * seconds, _LONGEST_PILOT) / len(stages)
    if max(counts := [math.ceil(allowed / step) for step in each]) > _FIRST_STEPS:
        each = _pilot(request, datasets, [max(count, _FIRST_STEPS) for count in counts])
    steps = max(len(stages), round(seconds / fmean(each, [stage.share for stage in stages])))
    console.print(f"{request.config.name}: {steps:,} steps fit into {seconds:g} s.")
    return steps


def _pilot(request: Request, datasets: Sequence[Dataset], counts: list[int]) -> list[float]:
    """The seconds of a step in each stage. It is recorded nowhere, and its files are removed."""
    config, folder = request.config, request.storage / f"pilots/{uuid.uuid4().hex}"
    # A rate this low cannot diverge.
    stages = [
        stage.replace(share=count, lr_scale=1e-6, patience=None)
        for stage, count in zip(config.stages, counts, strict=True)
    ]
    config = config.replace(
        stages=stages,
        steps=sum(counts),
        validate_every=sum(counts),
        validation_trajectories=1,
        free_steps=0,
    )
    plan, recorder = (
        Plan.of(config, datasets, request.storage).replace(folder=folder.uri),
        Recorder(),
    )
    try:
        data = RunData(plan)
        prepare(plan, data, initial_emulator(plan, data, request.parent, lambda line: None))
        train_plan(plan, recorder)
    finally:
        folder.remove()
    rates, found = recorder.curve("samples_per_s"), []
    for stage, steps in zip(stages, config.stage_steps(), strict=True):
        readings = [rate for step, rate in rates.items() if step - 1 in steps]
        # A stage's first steps fill caches.
        settled = readings[math.ceil(len(readings) / 4) :] or readings
        found.append(fmean(config.batch_size * stage.windows / rate for rate in settled))
    return found
