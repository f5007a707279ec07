"""Which trial comes next: those left open by an earlier command, then the sampler's proposals."""

import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import optuna
from optuna.pruners import NopPruner
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import TrialState, create_trial

from pdeloom.base.errors import UsageError
from pdeloom.base.progress import console
from pdeloom.sweep.algorithms import make_sampler
from pdeloom.sweep.distributions import Distributions
from pdeloom.sweep.settings import Params, SweepSettings
from pdeloom.sweep.space import Candidate, Space
from pdeloom.sweep.study import SweepStudy, Trial

# TPE keeps proposing its favourite, which may be invalid or done; chance then finds what is left.
_GUIDED_DRAWS, _RANDOM_DRAWS = 10, 1000


class _Scratch(optuna.Study):
    def stop(self) -> None:
        """A sampler that has been through its grid calls this, which only `optimize` may."""


class Search:
    """The sampler works on a study in memory, which follows the stored one.

    The stored study then holds no invalid or repeated draws, and keeps the single objective that
    Optuna's pruners need, even if the sampler has two.
    """

    def __init__(
        self, settings: SweepSettings, space: Space, seed: int, sampler: BaseSampler | None = None
    ) -> None:
        self._settings, self._space = settings, space
        self._distributions = Distributions(space.values)
        self._objectives = 2 if settings.minimise == "error_and_cost" else 1
        self._guided = self._scratch(sampler or self._sampler(seed))
        self._random = self._scratch(RandomSampler(seed % 2**32))
        # By trial number: the draws whose outcome is awaited, and the outcomes that are told.
        self._asked, self._told = dict[int, optuna.Trial](), set[int]()

    def remaining(self, study: SweepStudy) -> Iterator[Trial]:
        """Each is proposed only when it is asked for, in the light of all that have ended."""
        yield from study.reopened()
        while len(trials := study.trials()) < self._settings.trials:
            if (proposal := self.propose(trials)) is None:
                console.print(f"The space holds no more than these {len(trials)} combinations.")
                return
            if not trials and not isinstance(study.optuna.pruner, NopPruner):
                proposal = self._at_highest_cost(proposal)
            yield study.add(proposal)

    def propose(self, trials: Sequence[Trial]) -> Trial | None:
        """A valid combination within the cost limit that no trial has had."""
        number = max((trial.number for trial in trials), default=-1) + 1
        taken = [trial.params for trial in trials]
        with warnings.catch_warnings(action="ignore"):
            self._tell(trials)
            draws = chain(
                # A resumed sweep's sampler first draws again what it drew before.
                islice(self._draws(self._guided), _GUIDED_DRAWS + len(trials)),
                islice(self._draws(self._random), _RANDOM_DRAWS),
            )
            for drawn, params in draws:
                if params not in taken and (cost := self._affordable(params)) is not None:
                    if drawn.study is self._guided:
                        self._asked[number] = drawn
                    return Trial(number=number, params=params, mflop_per_step=cost)
                drawn.study.tell(drawn, state=TrialState.FAIL)
        return None

    def check_cost_limit(self) -> None:
        if (limit := self._settings.max_mflop) is None:
            return
        costs = []
        for _, params in islice(self._draws(self._scratch(RandomSampler(0))), _RANDOM_DRAWS):
            if isinstance(found := self._space.check(params), Candidate):
                if found.mflop_per_step <= limit:
                    return
                costs.append(found.mflop_per_step)
        raise UsageError(
            f"max_mflop is {limit:g}, but the cheapest combination costs {min(costs):.3g} "
            "MFLOP a step. Raise the limit, or add smaller models to the space."
        )

    def _at_highest_cost(self, first: Trial) -> Trial:
        """The first trial has no rival and trains to its end, so it should be hard to beat.

        After a weak start, each better trial would train to its end as well.
        """
        params = self._space.costliest(first.params, self._settings.max_mflop or math.inf)
        if params != first.params and (drawn := self._asked.pop(first.number, None)):
            with warnings.catch_warnings(action="ignore"):
                self._guided.tell(drawn, state=TrialState.FAIL)
        return first.replace(params=params, mflop_per_step=self._affordable(params))

    def _affordable(self, params: Params) -> float | None:
        found, limit = self._space.check(params), self._settings.max_mflop
        if isinstance(found, Candidate) and (limit is None or found.mflop_per_step <= limit):
            return found.mflop_per_step
        return None

    def _tell(self, trials: Sequence[Trial]) -> None:
        for trial in (t for t in trials if t.is_settled and t.number not in self._told):
            self._told.add(trial.number)
            # Optuna prunes for one objective only, so with two a cut trial's last error counts.
            ranked = ("finished", "cut")[: self._objectives]
            scored = trial.state in ranked and trial.score is not None
            values = (
                [trial.score or 0, trial.mflop_per_step][: self._objectives] if scored else None
            )
            # TPE ranks pruned trials by how far they came, and those without a value last.
            state = TrialState.COMPLETE if scored else TrialState.PRUNED
            curve = trial.intermediate_values if trial.state == "cut" and not scored else {}
            if drawn := self._asked.pop(trial.number, None):
                for step, error in curve.items() if self._objectives == 1 else ():
                    drawn.report(error, step)
                self._guided.tell(drawn, values, state)
            else:
                self._guided.add_trial(
                    create_trial(
                        state=state,
                        values=values,
                        params=self._distributions.encode(trial.params),
                        distributions=self._distributions.all(),
                        intermediate_values=curve,
                    )
                )

    def _sampler(self, seed: int) -> BaseSampler:
        values = self._space.values
        is_grid = all(isinstance(choices, list) for choices in values.values())
        grid = {key: self._distributions.choices(key) for key in values} if is_grid else None
        return make_sampler(self._settings, seed % 2**32, grid)

    def _scratch(self, sampler: BaseSampler) -> optuna.Study:
        storage = optuna.storages.InMemoryStorage()
        made = optuna.create_study(storage=storage, directions=["minimize"] * self._objectives)
        return _Scratch(made.study_name, storage, sampler, NopPruner())

    def _draws(self, study: optuna.Study) -> Iterator[tuple[optuna.Trial, Params]]:
        while True:
            try:
                drawn = study.ask(self._distributions.all())
            except (TypeError, ValueError, ImportError) as error:
                raise UsageError(f"sampler: it does not suit this sweep. {error}") from None
            yield drawn, self._distributions.decode(drawn.params)
