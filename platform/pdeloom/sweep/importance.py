"""How much each key of the space matters, where there are enough trials to say."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.trial import create_trial

from pdeloom.sweep.distributions import Distributions
from pdeloom.sweep.study import Trial

_TRIALS_PER_KEY = 5


def trials_needed(trials: Sequence[Trial]) -> int:
    return _TRIALS_PER_KEY * max(len(varied_keys(trials)), 2)


def varied_keys(trials: Sequence[Trial]) -> list[str]:
    first = trials[0].params
    return [key for key in first if any(trial.params[key] != first[key] for trial in trials)]


def rank_key(trial: Trial) -> tuple[float, float]:
    """Sorts finished trials by their error, then the cut ones by how far they came."""
    if trial.score is None or trial.state not in ("finished", "cut"):
        return float("inf"), 0
    return -float("inf") if trial.state == "finished" else -(trial.cut_at or 0), trial.score


def importances(trials: Sequence[Trial], space: Mapping[str, Any]) -> dict[str, float]:
    """Each key's share by PED-ANOVA, largest first, or nothing if the trials are too few."""
    settled = [trial for trial in trials if trial.is_settled]
    if len(settled) < trials_needed(trials):
        return {}
    distributions, study = Distributions(space), optuna.create_study()
    # It only asks which trials are the best third, so ranks serve where errors do not compare.
    for rank, trial in enumerate(sorted(settled, key=rank_key)):
        params = distributions.encode(trial.params)
        study.add_trial(create_trial(value=rank, params=params, distributions=distributions.all()))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.34)
    found = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {key: float(share) for key, share in found.items()}
