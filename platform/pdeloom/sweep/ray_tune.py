"""Trials side by side under Ray Tune. Each drives a Ray Train run of its own."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from pdeloom.base.home import home, storage_root
from pdeloom.base.progress import console
from pdeloom.base.storage import redact
from pdeloom.launch.capacity import Node, Wish, allocate
from pdeloom.launch.nodes import survey
from pdeloom.models.own import ALLOW_VARIABLE
from pdeloom.sweep.ledger import Ledger, Trial
from pdeloom.sweep.trial import Shared, run_trial
from pdeloom.training.hardware import keep_freed_memory

# On a cluster that grows. Trials that it has no room for wait their turn, for up to a week.
_USUAL_PLACES, _TURN_SECONDS = 4, 7 * 86400


class _Proposals(Searcher):
    """Hands Tune the search's trials as places come free."""

    def __init__(self, trials: Iterator[Trial], ledger: Ledger) -> None:
        super().__init__(metric="score", mode="min")
        self._trials, self._ledger, self._numbers = trials, ledger, dict[str, int]()

    def suggest(self, trial_id: str) -> Any:
        if (trial := next(self._trials, None)) is None:
            return Searcher.FINISHED
        self._numbers[trial_id] = trial.number
        console.print(trial.headline())
        return {"number": trial.number}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial = self._ledger.read(self._numbers[trial_id])
        if error and trial.state == "running":
            trial = self._ledger.write(trial.replace(state="failed", error="Its process died."))
        console.print(trial.headline())

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore, which the ledger makes needless."""
        return {}


def places(wish: Wish, nodes: Sequence[Node], asked: int | str) -> int:
    """How many trials run at once."""
    given = allocate(wish, nodes)
    fitting = max(1, given.room(nodes) // given.workers)
    if wish.patience(nodes):
        return max(fitting, _USUAL_PLACES) if isinstance(asked, str) else asked
    return fitting if isinstance(asked, str) else min(asked, fitting)


def tune_trials(shared: Shared, trials: Iterator[Trial], wish: Wish) -> None:
    concurrent = places(wish, nodes := survey(), shared.settings.concurrent)
    if wish.patience(nodes):
        shared = replace(shared, document=shared.document | {"wait_for_workers": _TURN_SECONDS})
    os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
    # The new output prints a banner even when told to be silent.
    os.environ.setdefault("RAY_AIR_NEW_OUTPUT", "0")
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # A cluster's processes have not seen this shell's variables.
    prefixes = ("AWS_", "MLFLOW_", "RAY_TRAIN_", ALLOW_VARIABLE)
    environment = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    environment |= {"PDELOOM_HOME": str(home()), "PDELOOM_STORAGE": storage_root()}
    # A trial's driver takes no CPU from its workers, and stays beside this one's outbox.
    here = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
    trainable = tune.with_parameters(_drive, shared=shared, environment=environment)
    with TemporaryDirectory(prefix="pdeloom-tune-") as scratch:
        tune.Tuner(
            tune.with_resources(trainable, here),
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(trials, shared.ledger),
                num_samples=-1,
                max_concurrent_trials=concurrent,
                # Importing torch and MLflow takes as long as a small trial trains.
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(name="sweep", storage_path=scratch, verbose=0),
        ).fit()


def _drive(config: dict[str, Any], shared: Shared, environment: dict[str, str]) -> dict[str, Any]:
    os.environ.update(environment)
    keep_freed_memory()
    try:
        trial = run_trial(shared, config["number"])
    except Exception as error:  # Tune would keep the cause in a folder that is about to go
        trial = shared.ledger.read(config["number"])
        cause = redact(f"{type(error).__name__}: {error}")[:1000]
        shared.ledger.write(trial := trial.replace(state="failed", error=cause))
    return {"score": trial.score}
