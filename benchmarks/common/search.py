"""Choosing a learning rate, and reading a curve."""

import math
from collections.abc import Callable
from itertools import pairwise

# (cost, error), by rising cost.
Curve = list[tuple[float, float]]


def best_rate(error: Callable[[float], float], first: float) -> float:
    """Doubles or halves the rate until both neighbours do worse."""
    rate = first
    for factor in (2, 0.5):
        while first / 16 < rate * factor < first * 16 and error(rate * factor) < error(rate):
            rate *= factor
    return rate


def time_until(curve: Curve, error: float) -> float | None:
    """Interpolated on logarithmic axes. None if the curve stays above."""
    if curve[0][1] <= error:
        return curve[0][0]
    for (early, high), (late, low) in pairwise(curve):
        if low <= error:
            return early * (late / early) ** (math.log(high / error) / math.log(high / low))
    return None
