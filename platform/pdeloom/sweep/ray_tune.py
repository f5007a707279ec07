"""Trials side by side under Ray Tune. Each drives a training run of its own on the workers."""

import logging
import math
import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from pdeloom.base.home import home, storage_root
from pdeloom.base.progress import console
from pdeloom.base.source_code import ALLOW_VARIABLE, bind_code, code_in_memory
from pdeloom.launch.capacity import Node, WorkerRequest, allocate
from pdeloom.launch.nodes import list_nodes
from pdeloom.sweep.settings import named_code
from pdeloom.sweep.study import SweepStudy, Trial
from pdeloom.sweep.trial import TrialContext, failure, run_trial
from pdeloom.training.hardware import keep_freed_memory

# On a cluster that grows. Trials that it has no room for wait their turn, for up to a week.
_USUAL_PLACES, _TURN_SECONDS = 4, 7 * 86400


class _Proposals(Searcher):
    """Hands Tune the study's trials as places come free.

    Tune's own searcher for Optuna repeats trials after a restore, and its schedulers stop a trial
    without freeing its workers. So a trial asks Optuna's pruner itself, and saves before it stops.
    """

    def __init__(self, trials: Iterator[Trial], study: SweepStudy) -> None:
        super().__init__(metric="validation_nrmse", mode="min")
        self._trials, self._study, self._numbers = trials, study, dict[str, int]()
        self.is_exhausted = False

    def suggest(self, trial_id: str) -> Any:
        if (trial := next(self._trials, None)) is None:
            self.is_exhausted = True
            return Searcher.FINISHED
        self._numbers[trial_id] = trial.number
        console.print(trial.headline())
        return {"number": trial.number, **trial.params}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial = self._study.trial(self._numbers[trial_id])
        if error and trial.state == "running":
            trial = self._study.update(trial.number, state="failed", error="Its process died.")
        console.print(trial.headline())

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore, which the study makes needless."""
        return {}


def places(wish: WorkerRequest, nodes: Sequence[Node], asked: int | str) -> int:
    """How many trials run at once."""
    given = allocate(wish, nodes)
    fitting = max(1, given.room(nodes) // given.workers)
    if wish.patience(nodes):
        return max(fitting, _USUAL_PLACES) if isinstance(asked, str) else asked
    return fitting if isinstance(asked, str) else min(asked, fitting)


def tune_trials(
    context: TrialContext, trials: Iterator[Trial], wish: WorkerRequest
) -> tuple[tune.ResultGrid | None, bool]:
    """Tune's results, and whether all trials ended: after Ctrl-C, Tune returns as if they had."""
    if (first := next(trials, None)) is None:
        return None, True
    concurrent = places(wish, nodes := list_nodes(), context.settings.concurrent)
    if wish.patience(nodes):
        context = replace(context, document=context.document | {"wait_for_workers": _TURN_SECONDS})
    # The new output prints a banner even when told to be silent.
    os.environ.setdefault("RAY_AIR_NEW_OUTPUT", "0")
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # A cluster's processes have not seen this shell's variables.
    prefixes = ("AWS_", "MLFLOW_", "RAY_TRAIN_", ALLOW_VARIABLE)
    environment = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    environment |= {"PDELOOM_HOME": str(home()), "PDELOOM_STORAGE": storage_root()}
    # A trial's driver takes no CPU from its workers, and stays beside the study and the outbox.
    here = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    code = code_in_memory(named_code([context.document, context.settings.space]))
    # These go through Ray's memory, and so into none of the files that Tune writes.
    trainable = tune.with_parameters(
        sweep_trial, context=context, environment=environment, code=code
    )
    proposals = _Proposals(chain([first], trials), context.study)
    result_grid = tune.Tuner(
        tune.with_resources(trainable, here),
        tune_config=tune.TuneConfig(
            search_alg=proposals,
            num_samples=-1,
            max_concurrent_trials=concurrent,
            # Importing torch and MLflow takes as long as a small trial trains.
            reuse_actors=True,
            trial_name_creator=_name,
            trial_dirname_creator=_name,
        ),
        run_config=tune.RunConfig(
            # Never restored from, so each command has a folder of its own.
            name=f"{context.study.optuna.study_name}-{uuid.uuid4().hex[:8]}",
            storage_path=str(home() / "ray_results"),
            verbose=0,
        ),
    ).fit()
    is_open = any(trial.state == "running" for trial in context.study.trials())
    return result_grid, proposals.is_exhausted and not is_open


def sweep_trial(
    config: dict[str, Any], context: TrialContext, environment: dict[str, str], code: dict[str, Any]
) -> dict[str, Any]:
    bind_code(code)
    os.environ.update(environment)
    keep_freed_memory()
    try:
        trial = run_trial(context, config["number"], _report)
    except Exception as error:  # Tune would keep the cause where no user looks
        trial = context.study.update(config["number"], **failure(error))
    last = max(trial.intermediate_values, default=0)
    return {
        "step": last,
        "validation_nrmse": trial.intermediate_values.get(last, math.nan),
        "state": trial.state,
        # So that the grid's best result is never a trial that was cut.
        "score": trial.score if trial.state == "finished" else math.nan,
        "mflop_per_step": trial.mflop_per_step,
        "ms_per_step": trial.ms_per_step,
    }


def _report(step: int, error: float) -> None:
    try:
        tune.report({"step": step, "validation_nrmse": error})
    except SystemExit:  # Tune's way to stop a trial, which must leave it open and its run killed
        raise KeyboardInterrupt from None


def _name(trial: Any) -> str:
    return f"trial-{trial.config['number']}"
