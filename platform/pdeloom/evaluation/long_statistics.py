"""Judging a free run's energy and mean against the solver's, or else against the data's."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pdeloom.data.manifest import Clip
from pdeloom.evaluation.physics import by_quantity
from pdeloom.fields.description import Description

# Each statistic by name, as [rollout, snapshot, field, ...].
Snapshots = Mapping[str, Tensor]

# An energy is wrong if it is off by this factor, and a mean if by this many standard deviations.
_ENERGY_FACTOR, _MEAN_SHIFT = 1.5, 1.0
# Energies below this fraction of the data's have decayed, and are treated as equal.
_NEGLIGIBLE = 0.01


class Judgement(NamedTuple):
    # One clause for each statistic that is wrong.
    faults: list[str]
    # False if the reference gave only loose bounds on the statistics.
    conclusive: bool


def judge(
    source: Description,
    model: Snapshots,
    solver: Snapshots | None,
    data: Snapshots,
    frames: Sequence[Clip],
    steps: int,
) -> Judgement:
    """Compare the statistics of a free run's second half with what they should be.

    Non-stationary data give only bounds: any value between their mean and their extrapolated trend
    passes.

    Args:
        source: The description of the frames.
        model: Statistics of the second half of the model's rollouts.
        solver: The same for the solver, from the same initial states, if available.
        data: Statistics of single stored frames.
        frames: The trajectory and time of each of those frames.
        steps: The length of the run.
    """
    whose, reference = ("the solver's", solver) if solver else ("the data's", data)
    ahead = 0 if solver else steps
    faults, conclusive = [], True
    energies = [_energies(snapshots, source) for snapshots in (model, reference, data)]
    for name in energies[0]:
        ours, theirs, usual = (found[name] for found in energies)
        floor = _NEGLIGIBLE * usual.mean() + 1e-300
        level = theirs.mean() + floor
        change = ahead and ahead * _trend(np.log(usual + 1e-6 * floor), frames)
        low, high = sorted((level, max(level * np.exp(min(change, 50)), floor)))
        if ahead and change >= 0 and len(rates := _slopes(np.sqrt(usual), frames)):
            # A steadily growing component may at first cancel another, which hides the trend.
            high = max(high, (level**0.5 + ahead * np.square(rates).mean() ** 0.5) ** 2)
        conclusive &= high <= _ENERGY_FACTOR**2 * low
        if not low / _ENERGY_FACTOR <= ours.mean() + floor <= high * _ENERGY_FACTOR:
            times = ours.mean() / max(theirs.mean(), 1e-300)
            faults.append(f"the energy of {name} is {_rounded(times)} times {whose}")
    for index, field in enumerate(source.fields):
        ours, theirs, usual = (
            _values(snapshots, "mean")[:, index] for snapshots in (model, reference, data)
        )
        variances = (
            _values(snapshots, "variance")[:, index].mean() for snapshots in (reference, data)
        )
        spread = np.sqrt(max(variances) + usual.var()) + 1e-6 * abs(usual.mean())
        change = ahead and ahead * _trend(usual, frames)
        low, high = sorted((theirs.mean(), theirs.mean() + 2 * change))
        if ahead and len(rates := _slopes(usual, frames)):
            # If the trajectories' means drift apart, their average is less certain.
            spread += 2 * ahead * rates.std() / len(rates) ** 0.5
        if not low - _MEAN_SHIFT * spread <= ours.mean() <= high + _MEAN_SHIFT * spread and spread:
            shift = abs(ours.mean() - theirs.mean()) / spread
            faults.append(
                f"the mean of {field.name} is {_rounded(shift)} standard deviations from {whose}"
            )
    return Judgement(faults, bool(conclusive))


def _values(snapshots: Snapshots, measure: str) -> np.ndarray:
    return snapshots[measure].flatten(0, 1).numpy()


def _energies(snapshots: Snapshots, source: Description) -> dict[str, np.ndarray]:
    by_name = by_quantity(snapshots["variance"].flatten(0, 1).T, source)
    return {name: values.numpy() for name, values in by_name.items()}


def _slopes(values: np.ndarray, frames: Sequence[Clip]) -> np.ndarray:
    """The change per frame, in each trajectory of which there are two frames or more."""
    numbers, times = np.array([clip[:2] for clip in frames]).T
    runs = [(times[numbers == n], values[numbers == n]) for n in np.unique(numbers)]
    return np.array([np.polyfit(at, own, 1)[0] for at, own in runs if len(at) > 1])


def _trend(values: np.ndarray, frames: Sequence[Clip]) -> float:
    """The change per frame that the trajectories agree on; 0 if chance could explain it."""
    if not len(slopes := _slopes(values, frames)):
        return 0.0
    error = np.std(slopes, ddof=1) / len(slopes) ** 0.5 if len(slopes) > 2 else 0
    return float(np.mean(slopes)) if abs(np.mean(slopes)) > 2 * error else 0.0


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 10 <= value < 1e6 else f"{value:.2g}"
