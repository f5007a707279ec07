"""How fast a field's values still grow at the end of its trajectories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A trajectory is split into quarters. The first may hold a transient, and is ignored.
_SPANS = 4
# Growth is sustained if each quarter adds at least this share of what the one before it added.
_SUSTAINED = 0.8
# It is exponential if each adds this many times more, in a trajectory of at least so many frames.
_ACCELERATING, _LEAST_FRAMES = 1.05, 8
# At least this fraction of trajectories must grow, since a chaotic one may do so by chance.
_SHARE = 0.25


class Growth(NamedTuple):
    """The growth of the extreme values per frame, and the factor by which that rate compounds."""

    rate: float = 0.0
    factor: float = 1.0

    def over(self, steps: int) -> float:
        """The total growth over this many steps."""
        if self.factor == 1:
            return self.rate * steps
        with np.errstate(over="ignore"):
            return float(self.rate * (np.float64(self.factor) ** steps - 1) / (self.factor - 1))


def growth(ranges: Sequence[np.ndarray], strides: Sequence[float] = ()) -> tuple[Growth, ...]:
    """The fastest sustained growth of each field, or none.

    Args:
        ranges: For each trajectory, each frame's least and greatest value as [time, field, 2].
        strides: For each trajectory, the frames from one row to the next. Default: 1.
    """
    gains, spans = [], []
    for ends, stride in zip(ranges, strides or [1] * len(ranges), strict=True):
        low, high = ends[..., 0], ends[..., 1]
        if span := (len(low) - 1) // _SPANS or int(len(low) == _SPANS):
            middle = (low[0] + high[0]) / 2
            reach = np.maximum(high - middle, middle - low)
            gains.append(np.diff(reach[-1 - (_SPANS - 1) * span :: span], axis=0))
            spans.append((span * stride, len(low) * stride >= _LEAST_FRAMES))
    if not gains:
        return (Growth(),) * ranges[0].shape[1]
    frames, long = np.array(spans).T
    return tuple(_of_field(own, frames, long > 0) for own in np.moveaxis(np.array(gains), 2, 0))


def _of_field(gains: np.ndarray, frames: np.ndarray, long: np.ndarray) -> Growth:
    """`gains` are [trajectory, quarter], and `frames` the length of each trajectory's quarters."""
    grows = (gains > 0).all(1) & (gains[:, 1:] >= _SUSTAINED * gains[:, :-1]).all(1)
    if grows.mean() < _SHARE:
        return Growth()
    gains, frames, long = gains[grows], frames[grows], long[grows]
    earlier, later = np.log(gains[:, 1:] / gains[:, :-1]).T
    # Quadratic growth counts as exponential here; growth that is starting to saturate does not.
    compounds = long & (np.minimum(earlier, later) > np.log(_ACCELERATING)) & (later > earlier / 2)
    rates = np.minimum(earlier, later)[compounds] / frames[compounds]
    factor = float(np.exp(rates.max())) if compounds.mean() > 0.5 else 1.0
    return Growth(float((gains[:, -1] / frames * factor ** (frames / 2)).max()), factor)
