"""The totals and bounds that a train split keeps exactly, and that its description may promise."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from pdeloom.data.manifest import Clip, Statistics
from pdeloom.data.statistics import MAXIMUM, MINIMUM
from pdeloom.fields.description import Description

# As shares of a field's spread and of its range. Neither units nor an offset change a proposal.
EXACT_DRIFT, _TOUCH, _ROUNDING = 1e-4, 1e-4, 1e-6
# Fewer trajectories than this could share an extreme by chance, so their frames must.
_MANY = 8


def proposed(
    source: Description,
    statistics: Statistics,
    summaries: Sequence[np.ndarray],
    train: Sequence[Clip],
    bounded: Collection[str],
) -> tuple[Description, list[str]]:
    """The description with those promises, and notes. The user has spoken for `bounded` fields."""
    parts = [summaries[clip.trajectory][clip.start : clip.stop] for clip in train]
    lows, highs = (
        np.array([extreme(part[..., column], 0) for part in parts])
        if len(parts) >= _MANY
        else np.concatenate(parts)[..., column]
        for column, extreme in ((MINIMUM, np.min), (MAXIMUM, np.max))
    )
    fields, found = [], []
    for index, field in enumerate(source.fields):
        span = statistics.maximum[index] - statistics.minimum[index]
        # A field that stands still would be said to keep anything.
        if statistics.change[index] > _ROUNDING * span > 0:
            even = source.grid.is_even
            if even and not field.conserved and statistics.drift[index] <= EXACT_DRIFT:
                field = field.replace(conserved=True)
                found.append(f"the total of {field.name}")
            # A mirror image reverses a vector's component, which would take it out of its bounds.
            if field.name not in bounded and not field.vector and len(lows) >= _MANY:
                low = _floor(lows[:, index] + field.datum, span)
                high = _floor(-highs[:, index] - field.datum, span)
                field = field.replace(bounds=(low, None if high is None else 0 - high))
                found += field.spelled_bounds(*field.bounds)
        fields.append(field)
    note = (
        f"The train split keeps {', '.join(found)}, and so will its models. If that is chance, "
        "train with keep_promises=false, or state a field's limits with --bounds NAME=LOW:HIGH."
    )
    return source.replace(fields=fields), [note] if found else []


def _floor(lows: np.ndarray, span: float) -> float | None:
    """The roundest number at the least of these, if most of them are there too."""
    least = float(lows.min())
    if np.median(lows) - least > _TOUCH * span:
        return None
    digits = -math.ceil(math.log10(abs(least) + span))
    while True:
        floor = round(math.floor((least + _ROUNDING * span) * 10.0**digits) / 10.0**digits, digits)
        if least - floor <= _TOUCH * span:
            return floor + 0.0
        digits += 1
