"""Sweeps of format 2: a JSON file for each trial, with the settings in MLflow and in their runs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from mlflow import MlflowClient
from mlflow.entities import Run as Recorded

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.base.stored import read_header
from pdeloom.data.dataset import Dataset
from pdeloom.launch.run import PLAN_FILE
from pdeloom.sweep.mlflow_runs import NUMBER_TAG, SWEEP_TAG, children
from pdeloom.sweep.record import SweepRecord, sweep_folder
from pdeloom.sweep.request import SweepRequest
from pdeloom.sweep.settings import EXTENSIBLE, SweepSettings
from pdeloom.sweep.space import trial_request
from pdeloom.sweep.study import SweepStudy, Trial
from pdeloom.tracking.run import flattened
from pdeloom.training.checkpoints import Checkpoints
from pdeloom.training.plan import RunPlan

_DEFAULTS = {"minimise": "error_and_cost", "max_mflop": None, "first_cut": 4, "reduction": 2}


class OldSweep(NamedTuple):
    run: Recorded
    storage: Location
    # As their files have them, and by number the newest run of each that has a plan.
    trials: list[dict[str, Any]]
    runs: dict[int, Recorded]

    @classmethod
    def of(cls, client: MlflowClient, run: Recorded, storage: Location) -> Self | None:
        folder = sweep_folder(storage, run.info.run_id) / "trials"
        files = (folder / name for name in folder.children() if name[:1].isdecimal())
        trials = [read_header(file, "pdeloom-trial", 1, f"{file} is missing.") for file in files]
        numbers = {str(trial["number"]) for trial in trials}
        runs = {
            int(child.data.tags[NUMBER_TAG]): child
            for child in (reversed(children(client, run.info.run_id)) if trials else ())
            if child.data.tags.get(NUMBER_TAG) in numbers
            if (storage / f"runs/{child.info.run_id}/{PLAN_FILE}").exists()
        }
        return cls(run, storage, trials, runs) if runs else None

    @property
    def settings(self) -> dict[str, Any]:
        params, found = self.run.data.params, dict[str, Any]()
        for key in (*_DEFAULTS, "trials", "space"):
            if key in params:
                found[key] = params[key] if key == "minimise" else json.loads(params[key])
        # A space without dotted keys was logged key by key.
        for key in (key for key in params if key.startswith("space.")):
            node, (*parents, last) = found.setdefault("space", {}), key.split(".")[1:]
            for parent in parents:
                node = node.setdefault(parent, {})
            node[last] = json.loads(params[key])
        return found | {"trials": max(found["trials"], len(self.trials))}

    def record(self) -> SweepRecord:
        first = self._plan(min(self.runs))
        config = first.config.model_dump(mode="json")
        if (
            config["model"]["type"] == "hre"
            and not first.config.model.imports
            and self._follows_factor(config)
        ):
            config["model"]["encoder_factor"] = "auto"
        if "history" in self.settings["space"]:
            config["scored_from"] = "auto"
        return SweepRecord(
            id=self.run.info.run_id,
            run_id=self.run.info.run_id,
            identity=self.run.data.tags[SWEEP_TAG],
            digests=[dataset.digest for dataset in first.datasets],
            config=config | self.settings,
            from_version_2=True,
        )

    def is_meant_by(self, request: SweepRequest, datasets: Sequence[Dataset]) -> bool:
        """Whether that release would have gone on with this sweep, given the same command."""
        stated = request.settings.model_dump(include=request.settings.model_fields_set - EXTENSIBLE)
        wanted = SweepSettings.parse(_DEFAULTS | stated, "this sweep").model_dump(
            exclude=EXTENSIBLE
        )
        if SweepSettings.parse(self.settings, "a sweep").model_dump(exclude=EXTENSIBLE) != wanted:
            return False
        number = min(self.runs)
        now, plan = trial_request(request.document, self._params(number)).config, self._plan(number)
        if [d.digest for d in plan.datasets] != [dataset.digest for dataset in datasets]:
            return False
        if not now.model.code_tags().items() <= self.runs[number].data.tags.items():
            return False
        # A setting that did not exist then counts only if the command states it.
        counted = {*self.runs[number].data.params, *dict(flattened(request.document))}
        before, after = (dict(flattened(config.decisive())) for config in (plan.config, now))
        return all(before.get(key) == after.get(key) for key in counted if not _is_sweeps_own(key))

    def import_into(self, study: SweepStudy) -> None:
        """Each trial is added in one step, so an import that was cut short goes on."""
        for stored in self.trials[len(study.optuna.trials) :]:
            known = {key: stored[key] for key in stored.keys() & Trial.model_fields.keys()}
            rungs = [error for error in stored["rungs"] if error is not None]
            trial = Trial.parse(known | {"rungs": rungs}, f"trial {stored['number']}")
            if run := self.runs.get(trial.number):
                folder = f"runs/{run.info.run_id}"
                curve = dict(zip(self._rung_steps(trial.number), stored["rungs"], strict=False))
                steps = Checkpoints(self.storage / folder).steps()
                trial = trial.replace(
                    run_id=run.info.run_id,
                    folder=folder,
                    intermediate_values={step: e for step, e in curve.items() if e is not None},
                    cut_at=max(curve, default=None) if trial.state == "cut" else None,
                    steps=steps[-1] if steps and trial.is_settled else None,
                )
            study.add(trial)

    def _plan(self, number: int) -> RunPlan:
        return RunPlan.read(self.storage / f"runs/{self.runs[number].info.run_id}/{PLAN_FILE}")

    def _params(self, number: int) -> dict[str, Any]:
        return next(trial["params"] for trial in self.trials if trial["number"] == number)

    def _rung_steps(self, number: int) -> Iterator[int]:
        config, first_cut = self._plan(number).config, self.settings["first_cut"]
        for stage, steps in zip(config.stages, config.stage_steps(), strict=True):
            if first_cut and steps and steps.stop < config.steps and stage.rollout >= first_cut:
                yield steps.stop

    def _follows_factor(self, config: dict[str, Any]) -> bool:
        """A plan holds what `auto` came to for its own trial, which another's may not suit."""
        automatic = config | {"model": config["model"] | {"encoder_factor": "auto"}}
        with suppress(UsageError):
            return all(
                trial_request(automatic, self._params(n)).config.model == self._plan(n).config.model
                for n in self.runs
            )
        return False


def find_old_sweep(
    client: MlflowClient, experiment: str, request: SweepRequest, datasets: Sequence[Dataset]
) -> OldSweep | None:
    for run in client.search_runs([experiment], f"tags.`{SWEEP_TAG}` != ''"):
        old = OldSweep.of(client, run, request.base.storage)
        if old and old.is_meant_by(request, datasets):
            return old
    return None


def _is_sweeps_own(key: str) -> bool:
    """That release changed the stages' horizons in its trials, and this one `validate_every`."""
    return key == "validate_every" or (key.startswith("stages.") and key.endswith(".horizon"))
