"""Judging a free run's energy and mean against the solver's, or else against the data's."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pdeloom.data.manifest import Clip
from pdeloom.evaluation.physics import by_quantity
from pdeloom.fields.description import Description

# By measure, [rollout, look, field, ...].
Looks = Mapping[str, Tensor]

# An energy is wrong if it is off by this factor, and a mean if by this many standard deviations.
_ENERGY_FACTOR, _MEAN_SHIFT = 1.5, 1.0
# Energies below this share of the data's have died away, and are all alike.
_NEGLIGIBLE = 0.01


class Judgement(NamedTuple):
    # What is wrong, as clauses.
    faults: list[str]
    # Whether the reference said what the statistics should be, and did not merely bound them.
    conclusive: bool


def judge(
    source: Description,
    model: Looks,
    solver: Looks | None,
    data: Looks,
    frames: Sequence[Clip],
    steps: int,
) -> Judgement:
    """Compare the statistics of a free run's second half with what they should be.

    Data that are not statistically steady only bound them: anything between their own level and
    the level that their trend would reach passes.

    Args:
        source: What the frames are.
        model: The model's second half.
        solver: The solver's, from the same starts, if there is one.
        data: Single stored frames.
        frames: Where each of those lies.
        steps: The length of the run.
    """
    whose, reference = ("the solver's", solver) if solver else ("the data's", data)
    ahead = 0 if solver else steps
    faults, conclusive = [], True
    energies = [_energies(looks, source) for looks in (model, reference, data)]
    for name in energies[0]:
        ours, theirs, usual = (found[name] for found in energies)
        floor = _NEGLIGIBLE * usual.mean() + 1e-300
        level = theirs.mean() + floor
        change = ahead and ahead * _trend(np.log(usual + 1e-6 * floor), frames)
        low, high = sorted((level, max(level * np.exp(min(change, 50)), floor)))
        if ahead and change >= 0 and len(rates := _slopes(np.sqrt(usual), frames)):
            # A part that grows steadily can hide behind one that it first cancels.
            high = max(high, (level**0.5 + ahead * np.square(rates).mean() ** 0.5) ** 2)
        conclusive &= high <= _ENERGY_FACTOR**2 * low
        if not low / _ENERGY_FACTOR <= ours.mean() + floor <= high * _ENERGY_FACTOR:
            times = ours.mean() / max(theirs.mean(), 1e-300)
            faults.append(f"the energy of {name} is {_rounded(times)} times {whose}")
    for index, field in enumerate(source.fields):
        ours, theirs, usual = (
            _values(looks, "mean")[:, index] for looks in (model, reference, data)
        )
        variances = (_values(looks, "variance")[:, index].mean() for looks in (reference, data))
        spread = np.sqrt(max(variances) + usual.var()) + 1e-6 * abs(usual.mean())
        change = ahead and ahead * _trend(usual, frames)
        low, high = sorted((theirs.mean(), theirs.mean() + 2 * change))
        if ahead and len(rates := _slopes(usual, frames)):
            # Means that move apart leave their average open.
            spread += 2 * ahead * rates.std() / len(rates) ** 0.5
        if not low - _MEAN_SHIFT * spread <= ours.mean() <= high + _MEAN_SHIFT * spread and spread:
            shift = abs(ours.mean() - theirs.mean()) / spread
            faults.append(
                f"the mean of {field.name} is {_rounded(shift)} standard deviations from {whose}"
            )
    return Judgement(faults, bool(conclusive))


def _values(looks: Looks, measure: str) -> np.ndarray:
    return looks[measure].flatten(0, 1).numpy()


def _energies(looks: Looks, source: Description) -> dict[str, np.ndarray]:
    by_name = by_quantity(looks["variance"].flatten(0, 1).T, source)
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
