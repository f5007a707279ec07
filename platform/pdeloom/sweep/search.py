"""Which trial comes next: those left open by an earlier attempt, then Optuna's proposals."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from pdeloom.base.errors import UsageError
from pdeloom.base.progress import console
from pdeloom.sweep.ledger import Ledger, Trial
from pdeloom.sweep.settings import Params, Range, SweepSettings
from pdeloom.sweep.space import Candidate, Space

# TPE keeps proposing its favourite, which may be invalid or done; chance then finds what is left.
_GUIDED_DRAWS, _RANDOM_DRAWS = 10, 1000


class Search:
    def __init__(self, settings: SweepSettings, space: Space, seed: int) -> None:
        self._settings, self._space, self._seed = settings, space, seed
        self._distributions = {key: _distribution(values) for key, values in space.values.items()}

    def remaining(self, ledger: Ledger) -> Iterator[Trial]:
        """Each is proposed only when it is asked for, in the light of all that have ended."""
        for trial in ledger.trials():
            if not trial.is_settled:
                yield ledger.write(trial.replace(state="running", error=None))
        while len(trials := ledger.trials()) < self._settings.trials:
            if (proposal := self.propose(trials)) is None:
                console.print(f"The space holds no more than these {len(trials)} combinations.")
                return
            yield ledger.write(proposal)

    def propose(self, trials: Sequence[Trial]) -> Trial | None:
        """A valid combination within the cost limit that no trial has had."""
        number = max((trial.number for trial in trials), default=-1) + 1
        # Seeding by number makes a resumed sweep propose what an unbroken one would have.
        seed, limit = (self._seed * 100_003 + number) % 2**32, self._settings.max_mflop
        guided = TPESampler(seed=seed, n_startup_trials=max(4, self._settings.trials // 4))
        objectives = 2 if self._settings.minimise == "error_and_cost" else 1
        study = self._study(
            trials, lambda t: [t.score, t.mflop_per_step][:objectives], objectives, guided
        )
        draws = chain(
            islice(self._draws(study), _GUIDED_DRAWS),
            islice(self._draws(optuna.create_study(sampler=RandomSampler(seed))), _RANDOM_DRAWS),
        )
        taken, costs = [trial.params for trial in trials], []
        for params in draws:
            if params not in taken and isinstance(found := self._space.check(params), Candidate):
                if limit is None or found.mflop_per_step <= limit:
                    return Trial(number=number, params=params, mflop_per_step=found.mflop_per_step)
                costs.append(found.mflop_per_step)
        if costs and not trials:
            raise UsageError(
                f"max_mflop is {limit:g}, but the cheapest combination costs {min(costs):.3g} "
                "MFLOP a step. Raise the limit, or add smaller models to the space."
            )
        return None

    def importances(self, trials: Sequence[Trial]) -> dict[str, float]:
        """Each key's share in explaining the error, largest first. Empty with too few trials."""
        # A trial that was cut had fewer steps. At the first rung all had the same.
        at_rung = any(trial.state == "cut" for trial in trials)
        study = self._study(trials, lambda t: [t.rungs[0] if at_rung and t.rungs else t.score], 1)
        if len(study.get_trials(states=[TrialState.COMPLETE])) < 3:
            return {}
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.34)
        found = optuna.importance.get_param_importances(study, evaluator=evaluator)
        return {key: float(share) for key, share in found.items()}

    def _study(
        self,
        trials: Sequence[Trial],
        values_of: Callable[[Trial], list[float | None]],
        objectives: int,
        sampler: BaseSampler | None = None,
    ) -> optuna.Study:
        study = optuna.create_study(directions=["minimize"] * objectives, sampler=sampler)
        for trial in (trial for trial in trials if trial.is_settled):
            values = [value for value in values_of(trial) if value is not None]
            scored = len(values) == objectives and trial.state != "diverged"
            params = {
                key: json.dumps(value) if isinstance(self._space.values[key], list) else value
                for key, value in trial.params.items()
            }
            study.add_trial(
                create_trial(
                    # TPE ranks a pruned trial that has no value last.
                    state=TrialState.COMPLETE if scored else TrialState.PRUNED,
                    values=values if scored else None,
                    params=params,
                    distributions=self._distributions,
                )
            )
        return study

    def _draws(self, study: optuna.Study) -> Iterator[Params]:
        while True:
            drawn = study.ask(self._distributions)
            study.tell(drawn, state=TrialState.FAIL)
            yield {k: json.loads(v) if isinstance(v, str) else v for k, v in drawn.params.items()}


def _distribution(values: list[object] | Range) -> BaseDistribution:
    if isinstance(values, list):
        # As JSON, a choice may be a list or a mapping too.
        return CategoricalDistribution([json.dumps(value) for value in values])
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, values.log)
    return FloatDistribution(values.low, values.high, values.log)
