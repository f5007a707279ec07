"""The leading trials on further seeds, and whether the winner's lead is more than chance."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean, variance
from typing import NamedTuple

from pdeloom.sweep.importance import rank_key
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
    repeats: SweepStudy, trials: Sequence[Trial], seeds: range
) -> Iterator[Trial]:
    """`seeds` begins with the sweep's own, on which a leader that was cut goes on to its end."""
    yield from repeats.reopened()
    candidates = sorted(completed(trials, repeats.trials(), seeds[0]), key=rank_key)
    chosen = [trial for trial in candidates if trial.state in ("finished", "cut")][:_LEADERS]
    for seed, leader in product(seeds, chosen):
        params = leader.params | {"seed": seed}
        if any(params == done.params for done in repeats.trials()):
            continue
        if seed != seeds[0]:
            cost = leader.mflop_per_step
            yield repeats.add(Trial(params=params, mflop_per_step=cost, repeat_of=leader.number))
        elif leader.state == "cut":
            again = {"state": "running", "cut_at": None, "retry_of": None}
            yield repeats.add(leader.replace(params=params, repeat_of=leader.number, **again))


def completed(trials: Sequence[Trial], repeats: Sequence[Trial], seed: int) -> list[Trial]:
    """The trials, with the outcome of each cut one that has since gone on to its end."""
    ended = {r.repeat_of: r for r in repeats if r.params["seed"] == seed and r.is_settled}
    return [
        ended[t.number].replace(number=t.number, params=t.params, repeat_of=None)
        if t.number in ended
        else t
        for t in trials
    ]


def leaders(trials: Sequence[Trial], repeats: Sequence[Trial]) -> list[Leader]:
    """The winner first: the one with the lowest mean error over its seeds."""
    found, finished = [], [trial for trial in trials if trial.state == "finished"]
    for trial in sorted(finished, key=rank_key)[:_LEADERS]:
        runs = [trial, *(r for r in repeats if r.repeat_of == trial.number and r.is_settled)]
        found.append(Leader(trial, [math.inf if r.score is None else r.score for r in runs]))
    return sorted(found, key=lambda leader: leader.mean)


def verdict(ranked: Sequence[Leader]) -> str:
    winner, *others = ranked
    name = f"Trial {winner.trial.number}"
    if not others:
        hint = " Add seeds=3 to set it against the runner-up." * (len(winner.scores) == 1)
        return f"{name} is the only one that finished.{hint}"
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
