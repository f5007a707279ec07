"""What a trial's rollout step costs, on the grid that it steps, as the mean over its sources."""

from statistics import fmean

from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.cost import Rollout, count_mflop, random_rollout, time_steps

_BATCH = 16


def mflop_per_step(emulator: Emulator) -> float:
    return fmean(map(count_mflop, _rollouts(emulator, 1)))


def ms_per_step(emulator: Emulator) -> float:
    costs = (time_steps(one, _BATCH, emulator.device) for one in _rollouts(emulator, _BATCH))
    return fmean(cost.ms_per_step for cost in costs)


def _rollouts(emulator: Emulator, batch: int) -> list[Rollout]:
    factor = emulator.model.resolutions.writes
    return [
        random_rollout(emulator.stepper(source), emulator.history, batch, factor)
        for source in emulator.blueprint.trained_on
    ]
