"""The learning rate over one stage."""

import math
from typing import Annotated, Literal

from pydantic import Field

from pdeloom.base.settings import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]


class Schedule(Settings):
    """Up from `start` to the peak over the `warmup` share of the steps, then down to `end`.

    Both ends are fractions of the peak. With cosine ramps, this is the one-cycle policy.
    """

    shape: Literal["linear", "cosine"] = "linear"
    warmup: Fraction = 0.05
    start: Fraction = 0.05
    end: Fraction = 0.01

    def factor(self, step: float, steps: int) -> float:
        peak = max(0.0, self.warmup * steps - 1)
        if step < peak:
            return self._ramp(self.start, 1, step / peak)
        return self._ramp(1, self.end, min(1, (step - peak) / max(steps - 1 - peak, 1)))

    def _ramp(self, first: float, last: float, progress: float) -> float:
        if self.shape == "cosine":
            progress = (1 - math.cos(math.pi * progress)) / 2
        return first + (last - first) * progress
