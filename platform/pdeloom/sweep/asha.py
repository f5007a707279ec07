"""Asynchronous successive halving, with a rung at the end of each long stage of the curriculum.

Tune's own scheduler forgets its rungs on resuming, and kills a trial without freeing its workers.
So each trial asks Optuna's, replayed from the ledger, and stops by itself.
"""

import math
from collections.abc import Sequence

import optuna

from pdeloom.sweep.ledger import Trial
from pdeloom.sweep.settings import SweepSettings
from pdeloom.training.config import TrainConfig


def rung_steps(config: TrainConfig, first_cut: int | None) -> list[int]:
    """Latents pay off only on longer rollouts, so the stages before `first_cut` end in no rung."""
    return [
        steps.stop
        for stage, steps in zip(config.stages, config.stage_steps(), strict=True)
        if steps and steps.stop < config.steps and stage.rollout >= (first_cut or math.inf)
    ]


def is_cut(trial: Trial, trials: Sequence[Trial], settings: SweepSettings) -> bool:
    """Whether a trial stops at the rung that it has just reached."""
    rung = len(trial.rungs) - 1
    # Where cost is an objective, losing to a dearer model is no reason to stop.
    most = trial.mflop_per_step if settings.minimise == "error_and_cost" else math.inf
    rivals = [
        other
        for other in trials
        if other.number != trial.number and len(other.rungs) > rung and other.mflop_per_step <= most
    ]
    pruner = optuna.pruners.SuccessiveHalvingPruner(1, settings.reduction)
    study = optuna.create_study(pruner=pruner)
    for entrant in [*rivals, trial]:
        replay, score = study.ask(), entrant.rungs[rung]
        replay.report(math.nan if score is None else score, step=1)
        verdict = replay.should_prune()
    return verdict
