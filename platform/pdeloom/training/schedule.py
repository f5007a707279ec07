"""The learning rate over one stage."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from pdeloom.base.settings import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]


class Schedule(Settings):
    """A warm-up to the peak rate, then a decay. With cosine ramps, this is the one-cycle policy."""

    shape: Literal["linear", "cosine", "constant"] = "linear"
    """The shape of both ramps. `constant` stays at the peak, with a warm-up only if one is set."""
    warmup: Fraction = 0.05
    """The share of the stage's steps in which the rate rises to its peak."""
    start: Fraction = 0.05
    """The first rate, as a fraction of the peak."""
    end: Fraction = 0.01
    """The last rate, as a fraction of the peak."""

    @model_validator(mode="before")
    @classmethod
    def _constant_from_the_start(cls, given: Any) -> Any:
        constant = isinstance(given, dict) and given.get("shape") == "constant"
        return {"warmup": 0} | given if constant else given

    def factor(self, step: float, steps: int) -> float:
        peak = max(0.0, self.warmup * steps - 1)
        if step < peak:
            return self._ramp(self.start, 1, step / peak)
        if self.shape == "constant":
            return 1.0
        return self._ramp(1, self.end, min(1, (step - peak) / max(steps - 1 - peak, 1)))

    def _ramp(self, first: float, last: float, progress: float) -> float:
        if self.shape == "cosine":
            progress = (1 - math.cos(math.pi * progress)) / 2
        return first + (last - first) * progress
