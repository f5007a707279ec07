"""Error bands: how far from a prediction the truth lies, as found on the validation split."""

import math

import numpy as np
from pydantic import PositiveInt

from pdeloom.base.errors import UsageError
from pdeloom.base.settings import Settings

LEVELS = (0.5, 0.6, 0.68, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
USUAL_LEVEL = 0.9


class Bands(Settings):
    """Of one source."""

    # How many windows calibrated them, and on which grid.
    windows: PositiveInt
    grid: tuple[int, ...]
    # By each level that those windows support: [step][field], in physical units.
    half_widths: dict[float, list[list[float]]]


def half_widths(bands: Bands | None, level: float, source: str) -> tuple[float, np.ndarray]:
    """The lowest calibrated level that is at least this one, with its [step, field]."""
    if not 0 < level <= LEVELS[-1]:
        raise UsageError(
            f"--interval {level:g}: give the share of values to cover, up to {LEVELS[-1]}, as in "
            "--interval 0.9."
        )
    if bands is None:
        raise UsageError(
            f"This model has no error bands for '{source}'. A run calibrates them at its end, on "
            "the validation split: train again, or fine-tune, on data that have one."
        )
    level = min(known for known in LEVELS if known >= level)
    if level not in bands.half_widths:
        lower = (
            f"Ask for at most {max(bands.half_widths):g}, or train"
            if bands.half_widths
            else "Train"
        )
        raise UsageError(
            f"The {bands.windows} validation window(s) of '{source}' cannot support a level of "
            f"{level:g}, which takes at least {math.ceil(level / (1 - level) - 1e-9)} that do not "
            f"blow up. {lower} with a larger validation split."
        )
    return level, np.array(bands.half_widths[level])
