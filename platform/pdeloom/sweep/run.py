"""A sweep from start to end. Given the same sweep again, it goes on from where that one stopped."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from mlflow import MlflowClient

from pdeloom.base.errors import RunError, StoppedError, UsageError
from pdeloom.base.progress import console
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.reader import SourceReader
from pdeloom.launch.capacity import Wish
from pdeloom.launch.run import experiment_of, open_data, workers_for
from pdeloom.sweep.ledger import Ledger, Trial
from pdeloom.sweep.report import pareto_front, pareto_picture, trials_csv
from pdeloom.sweep.request import SweepRequest
from pdeloom.sweep.solvers import Solved, persistence_score, solver_points
from pdeloom.sweep.trial import Shared, run_trial, validated_sources
from pdeloom.tracking.run import Run
from pdeloom.tracking.server import connect
from pdeloom.tracking.sync import alive_elsewhere, sync

_IDENTITY_TAG = "pdeloom.sweep"
_HOW_TO_RESUME = "Run the same command again to go on."
# Of persistence's error: a model that has learned nothing may be this close to it.
_AS_GOOD = 0.99


class SweepResult(NamedTuple):
    run_id: str
    trials: list[Trial]
    # From the cheapest trial to the winner.
    front: list[Trial]
    solvers: list[Solved]
    persistence: float
    importances: dict[str, float]
    table: Location
    picture: Location
    registered: str | None

    def warnings(self) -> list[str]:
        if float(self.front[-1].score or 0) < _AS_GOOD * self.persistence:
            return []
        return [
            "No trial beats persistence, so this ranking says little. Train for more steps, import "
            "any forcing or geometry as an input, or try another model."
        ]


def run_sweep(request: SweepRequest) -> SweepResult:
    base, client = request.base, connect()
    config = base.config
    sync(client)
    with workers_for(config, base.descriptions, base.places):
        datasets = open_data(base)
        with _parent_run(client, request, datasets) as parent:
            ledger = Ledger(base.storage / f"sweeps/{parent.id}")
            # A cluster's nodes have the package but not its recipes.
            document = request.document | {"data": [dataset.root.uri for dataset in datasets]}
            _run_trials(request, Shared(request.settings, document, ledger, parent.id))
            return _conclude(request, ledger, parent, validated_sources(datasets, config))


def _parent_run(client: MlflowClient, request: SweepRequest, datasets: Sequence[Dataset]) -> Run:
    config, storage = request.base.config, request.base.storage
    decisive = [
        config.decisive(),
        request.settings.model_dump(mode="json", exclude={"trials", "concurrent"}),
        [dataset.digest for dataset in datasets],
        str(storage),
    ]
    identity = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:16]
    experiment = experiment_of(client, request.base)
    for earlier in client.search_runs([experiment], f"tags.`{_IDENTITY_TAG}` = '{identity}'"):
        if alive_elsewhere(earlier):
            raise UsageError(
                f"This sweep, run {earlier.info.run_id}, gave a sign of life from another machine "
                "in the last minute. Stop it there, or try again in a minute."
            )
        return Run(client, earlier.info.run_id)
    settings = config.model_dump(mode="json") | request.settings.model_dump(mode="json")
    tags = {_IDENTITY_TAG: identity, "mlflow.runName": "sweep"}
    return Run.create(client, experiment, settings, datasets, tags)


def _run_trials(request: SweepRequest, shared: Shared) -> None:
    config, settings, ledger = request.base.config, request.settings, shared.ledger
    console.print(f"Sweep {shared.parent_id}: {settings.trials} trials, in {ledger.folder}")
    if settled := sum(trial.is_settled for trial in ledger.trials()):
        console.print(f"{settled} are done already. For a new sweep, change name or seed.")
    remaining = request.search.remaining(ledger)
    if config.engine == "plain":
        try:
            for trial in remaining:
                console.print(trial.headline())
                console.print(run_trial(shared, trial.number).headline())
        except StoppedError:
            raise StoppedError(f"The sweep has stopped. {_HOW_TO_RESUME}") from None
        return
    from pdeloom.sweep.ray_tune import tune_trials

    tune_trials(shared, remaining, Wish.of(config, request.base.descriptions))
    # After Ctrl-C, Tune returns as if it had finished.
    if any(trial.state == "running" for trial in ledger.trials()) or next(remaining, None):
        raise StoppedError(f"The sweep has stopped. {_HOW_TO_RESUME}")


def _conclude(
    request: SweepRequest, ledger: Ledger, parent: Run, readers: Sequence[SourceReader]
) -> SweepResult:
    config, trials = request.base.config, ledger.trials()
    table, picture = ledger.folder / "trials.csv", ledger.folder / "pareto.png"
    table.write(trials_csv(trials))
    parent.attach(table)
    if not (front := pareto_front(trials)):
        outcomes = "\n".join(trial.headline() for trial in trials)
        raise RunError(f"No trial finished, so there is no winner.\n{outcomes}")
    solvers, still = solver_points(config, readers), persistence_score(config, readers)
    importances, winner = request.search.importances(trials), front[-1]
    title = (
        f"{config.name}: {config.horizon} steps ahead, on the stored grid coarsened by "
        f"{config.validation_factor}"
    )
    picture.write(pareto_picture(trials, solvers, importances, title))
    parent.attach(picture)
    parent.log(len(trials), {("sweep/score", None): float(winner.score or 0)})
    parent.tag({"pdeloom.winner": str(winner.run_id), "importances": json.dumps(importances)})
    with Run(parent.client, str(winner.run_id)) as run:
        run.register(config.name, Location.of(str(winner.model)))
    return SweepResult(
        parent.id, trials, front, solvers, still, importances, table, picture, run.registered
    )
