"""The leading trials on further seeds, and whether the winner's lead is more than chance."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, variance
from typing import NamedTuple

from pdeloom.sweep.settings import Range, SweepSettings
from pdeloom.sweep.study import SweepStudy, Trial

_LEADERS = 2


class Leader(NamedTuple):
    trial: Trial
    # On the sweep's seed, and then on each further one. A run that diverged has an infinite error.
    scores: list[float]

    @property
    def mean(self) -> float:
        return fmean(self.scores)


def repeat_space(settings: SweepSettings) -> dict[str, object]:
    return {**settings.space, "seed": Range(low=0, high=2**53)}


def remaining_repeats(
    repeats: SweepStudy, trials: Sequence[Trial], seeds: Sequence[int]
) -> Iterator[Trial]:
    yield from repeats.reopened()
    for seed in seeds:
        for leader in _best(trials):
            params, cost = leader.params | {"seed": seed}, leader.mflop_per_step
            if all(params != done.params for done in repeats.trials()):
                yield repeats.add(
                    Trial(params=params, mflop_per_step=cost, repeat_of=leader.number)
                )


def leaders(trials: Sequence[Trial], repeats: Sequence[Trial]) -> list[Leader]:
    """The winner first: the one with the lowest mean error over its seeds."""
    found = []
    for trial in _best(trials):
        runs = [trial, *(r for r in repeats if r.repeat_of == trial.number and r.is_settled)]
        found.append(Leader(trial, [math.inf if r.score is None else r.score for r in runs]))
    return sorted(found, key=lambda leader: leader.mean)


def verdict(ranked: Sequence[Leader]) -> str:
    winner, *others = ranked
    name = f"Trial {winner.trial.number}"
    if not others:
        return f"{name} is the only one that finished."
    (second,) = others
    if math.isinf(second.mean):
        also = f", and so did trial {winner.trial.number}" * math.isinf(winner.mean)
        return f"Trial {second.trial.number} diverged on another seed{also}."
    lead = second.mean - winner.mean
    ahead = f"{name} leads trial {second.trial.number} by {lead:.2g}"
    if (count := min(len(winner.scores), len(second.scores))) < 2:
        return f"{ahead} on one seed, which may be chance. Add seeds=3 to find out."
    spread = math.sqrt(fmean(variance(leader.scores) for leader in ranked))
    between = f"the spread between seeds (standard deviation {spread:.2g})"
    if lead > spread:
        return f"{ahead} over {count} seeds, which exceeds {between}."
    return f"{ahead} over {count} seeds, which is within {between}, so they are tied."


def _best(trials: Sequence[Trial]) -> list[Trial]:
    finished = (trial for trial in trials if trial.state == "finished")
    return sorted(finished, key=lambda trial: (trial.score, trial.mflop_per_step))[:_LEADERS]
