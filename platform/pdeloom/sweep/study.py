"""A sweep's trials, kept as an Optuna study."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import RandomSampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from pdeloom.base.settings import Settings
from pdeloom.sweep.database import Database
from pdeloom.sweep.distributions import Distributions
from pdeloom.sweep.settings import Params
from pdeloom.sweep.space import format_params

State = Literal["running", "finished", "cut", "diverged", "failed"]

# Where Optuna's successive halving notes a trial's error at each rung.
_RUNG = "completed_rung_"
_OPTUNA_STATES = {
    "running": TrialState.RUNNING,
    "finished": TrialState.COMPLETE,
    "cut": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
}


class Trial(Settings):
    model_config = Settings.model_config | {"allow_inf_nan": True}

    number: int = 0
    params: Params
    mflop_per_step: float
    state: State = "running"
    # The error of its model if it finished, and otherwise that of its last validation.
    score: float | None = None
    # The validation error by training step, and at the rungs of successive halving.
    intermediate_values: dict[int, float] = {}  # noqa: RUF012
    rungs: tuple[float, ...] = ()
    # The training steps that it took, and the step at which the pruner stopped it.
    steps: int | None = None
    cut_at: int | None = None
    ms_per_step: float | None = None
    run_id: str | None = None
    # Of its checkpoints, relative to storage.
    folder: str | None = None
    model: str | None = None
    error: str | None = None
    # The failed trial that this one goes on from, or the leader that it trains on another seed.
    retry_of: int | None = None
    repeat_of: int | None = None

    @property
    def is_settled(self) -> bool:
        """A failure may be the machine's fault, so a sweep that is run again tries it again."""
        return self.state not in ("running", "failed")

    @property
    def label(self) -> str:
        if self.repeat_of is None:
            return f"Trial {self.number}"
        return f"Repeat of trial {self.repeat_of}"

    def headline(self) -> str:
        at = f" at step {self.cut_at}" if self.state == "cut" and self.cut_at else ""
        score = "" if self.score is None or self.state == "running" else f", error {self.score:.4g}"
        cause = f" {self.error}" if self.error else ""
        return f"{self.label} ({format_params(self.params)}): {self.state}{at}{score}.{cause}"


# What Optuna has no place of its own for is among a trial's user attributes.
_ATTRIBUTES = {*Trial.model_fields} - {"number", "params", "score", "intermediate_values", "rungs"}


class SweepStudy:
    """One study of the database, read and written as `Trial`s. Any process on the node may."""

    def __init__(
        self, database: Database, name: str, space: Mapping[str, Any], pruner: BasePruner
    ) -> None:
        self._database, self._distributions = database, Distributions(space)
        with database.changing():
            # No sampler works on this study, so none stores a pickle in it, as CMA-ES would.
            self.optuna = optuna.create_study(
                storage=database.url,
                study_name=name,
                sampler=RandomSampler(),
                pruner=pruner,
                direction="minimize",
                load_if_exists=True,
            )

    def trials(self) -> list[Trial]:
        """Without the failed ones that were tried again, and those that other tools added."""
        ours = (t for t in self.optuna.get_trials(deepcopy=False) if "state" in t.user_attrs)
        found = [self._read(frozen) for frozen in ours]
        retried = {trial.retry_of for trial in found}
        return [trial for trial in found if trial.number not in retried]

    def trial(self, number: int) -> Trial:
        return self._read(self._frozen(number))

    def add(self, trial: Trial) -> Trial:
        """It gets the next number, and keeps the validations and rungs that it has passed."""
        frozen = create_trial(
            state=_OPTUNA_STATES[trial.state],
            value=trial.score if trial.state in ("finished", "cut") else None,
            params=self._distributions.encode(trial.params),
            distributions=self._distributions.all(),
            user_attrs=trial.model_dump(include=_ATTRIBUTES, exclude_none=True),
            intermediate_values=trial.intermediate_values,
            system_attrs={f"{_RUNG}{index}": value for index, value in enumerate(trial.rungs)},
        )
        with self._database.changing():
            self.optuna.add_trial(frozen)
            return self._read(self.optuna.get_trials(deepcopy=False)[-1])

    def reopened(self) -> Iterator[Trial]:
        """The trials that an earlier command left running, and a retry of each that failed."""
        for trial in self.trials():
            if trial.state == "running":
                yield trial
            elif trial.state == "failed":
                yield self.add(trial.replace(state="running", error=None, retry_of=trial.number))

    def update(self, number: int, **changes: Any) -> Trial:
        """A `state` among the changes ends the trial."""
        with self._database.changing():
            live = self._live(number)
            for key in changes.keys() & _ATTRIBUTES:
                live.set_user_attr(key, changes[key])
            if state := changes.get("state"):
                score = changes["score"] if state == "finished" else None
                self.optuna.tell(number, score, _OPTUNA_STATES[state])
        return self.trial(number)

    def report(self, number: int, step: int, error: float, prunable: bool, by_cost: bool) -> bool:
        """Record a validation, and return whether the trial stops there.

        With `by_cost`, it goes on unless a trial that costs no more did better at that step.
        """
        with self._database.changing():
            live = self._live(number)
            # A trial that has fallen back to a checkpoint repeats some validations.
            if step in self._frozen(number).intermediate_values:
                return False
            live.report(error, step)
            if not (prunable and live.should_prune()):
                return False
            if by_cost and math.isfinite(error):
                cost = live.user_attrs["mflop_per_step"]
                rivals = (other for other in self.trials() if other.mflop_per_step <= cost)
                if not any(r.intermediate_values.get(step, math.inf) < error for r in rivals):
                    return False
            live.set_user_attr("cut_at", step)
            return True

    def _frozen(self, number: int) -> FrozenTrial:
        return self.optuna.get_trials(deepcopy=False)[number]

    def _live(self, number: int) -> optuna.Trial:
        return optuna.Trial(self.optuna, self._frozen(number)._trial_id)

    def _read(self, frozen: FrozenTrial) -> Trial:
        stored = {key: frozen.user_attrs[key] for key in _ATTRIBUTES if key in frozen.user_attrs}
        if frozen.state == TrialState.RUNNING:
            stored["state"] = "running"
        elif stored["state"] == "running":
            stored |= {"state": "failed", "error": "Another tool ended it."}
        curve = dict(sorted(frozen.intermediate_values.items()))
        last = next(reversed(curve.values()), math.nan)
        score = frozen.values[0] if frozen.state == TrialState.COMPLETE else last
        count = sum(key.startswith(_RUNG) for key in frozen.system_attrs)
        return Trial(
            number=frozen.number,
            params=self._distributions.decode(frozen.params),
            score=score if math.isfinite(score) and stored["state"] != "diverged" else None,
            intermediate_values=curve,
            rungs=tuple(frozen.system_attrs[f"{_RUNG}{index}"] for index in range(count)),
            **stored,
        )
