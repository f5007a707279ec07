"""From a file's coordinates and the user's cuts to the grid's axes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import AXES, Boundary
from pdeloom.importers.formats.contents import FileContents
from pdeloom.importers.options import ImportOptions

# Steps within this share of each other are even: text exports print five digits or so.
_EVEN_SPACE = 1e-3


@dataclass
class Axis:
    """The kept part of one axis. Node i lies at low + (i + offset) * spacing."""

    kept: range
    flipped: bool
    low: float
    high: float
    boundary: Boundary
    # Where in a cell an unstaggered field lies, before any thinning.
    place: float
    uneven: tuple[float, ...] | None
    # How many of the file's cells lie in a kept cell before the kept one.
    shift: int
    # The file and the flags give neither coordinates nor a domain.
    unstated: bool
    # Of the whole axis in the file: its points, and its lowest and highest coordinate.
    file_length: int
    file_ends: tuple[float, float] | None

    def offset(self, stated: float | None) -> float:
        place = self.place if stated is None else 1 - stated if self.flipped else stated
        return (self.shift + place) / self.kept.step


def kept_part(length: int, axis: str, options: ImportOptions, least: int) -> range:
    kept = range(length)[options.cut(axis)]
    if len(kept) < least:
        flag = {"sample": "samples", "time": "frames"}.get(axis, axis)
        raise UsageError(
            f"--{flag} keeps {len(kept)} of the {length} entries along {axis}, and at least "
            f"{least} must stay. Keep more."
        )
    return kept


def space_axis(
    reading: FileContents, axis: str, options: ImportOptions, closed: bool, notes: list[str]
) -> Axis:
    """`closed`: the last point repeats the first, and is dropped."""
    length = reading.length(axis) - closed
    low, spacing, place, positions, flipped = _geometry(reading, axis, options, closed, notes)
    boundary = _per_axis(options.boundary, axis, reading, "boundary") or (
        "periodic" if closed else reading.boundary.get(axis, "unknown")
    )
    kept = kept_part(length, axis, options, least=2)
    cells_before, shift = divmod(kept.start, kept.step)
    cropped = cells_before > 0 or kept[-1] + kept.step < length
    if boundary != "unknown" and (cropped or (boundary == "periodic" and length % kept.step)):
        notes.append(f"The kept part of {axis} does not span the domain: its boundary is unknown.")
        boundary = "unknown"
    uneven = None
    if positions is None:
        low += cells_before * kept.step * spacing
        high = low + len(kept) * kept.step * spacing
    else:
        uneven = tuple(positions[kept.start : kept.stop : kept.step].tolist())
        low, high = uneven[0], uneven[-1]
        notes.append(f"{axis} is unevenly spaced; its coordinates are kept.")
    digits = _digits(reading.coordinates.get(axis, np.zeros(0)))
    scale = max(abs(low), abs(high))
    if (high - low) > 1e-2 * scale and not uneven:
        low, high = _tidy(low, digits, scale), _tidy(high, digits, scale)
    unstated = not (axis in reading.coordinates or options.domain or reading.domain)
    stated = reading.coordinates.get(axis)
    whole = length + closed, None if stated is None else (float(stated.min()), float(stated.max()))
    return Axis(kept, flipped, low, high, boundary, place, uneven, shift, unstated, *whole)


def _geometry(
    reading: FileContents, axis: str, options: ImportOptions, closed: bool, notes: list[str]
) -> tuple[float, float, float, np.ndarray | None, bool]:
    """The low end, spacing, place in a cell, any uneven positions, and whether it descends."""
    length = reading.length(axis) - closed
    stated, domain = (
        reading.coordinates.get(axis),
        _per_axis(options.domain, axis, reading, "domain"),
    )
    if stated is None or len(stated) < 2:
        if not (domain := domain or reading.domain):
            notes.append(f"The file has no {axis} coordinates; [0, 1] is stored. See --domain.")
        low, high = domain or (0, 1)
        place = 0 if closed else 0.5 if reading.place is None else reading.place
        return low, (high - low) / length, place, None, False
    flipped = bool(stated[0] > stated[-1])
    positions = stated.astype(float)[:: -1 if flipped else 1]
    if not (np.diff(positions) > 0).all() or not np.isfinite(positions).all():
        raise UsageError(f"its {axis} coordinates are not in order. Sort the data along {axis}.")
    if flipped:
        notes.append(f"{axis} runs downwards in the file, and is turned to run upwards.")
    spacing = float(positions[-1] - positions[0]) / (len(positions) - 1)
    line = positions[0] + spacing * np.arange(len(positions))
    even = np.abs(positions - line).max() <= _EVEN_SPACE * spacing + _rounding(stated)
    place = _place(positions[0], spacing, length) if reading.place is None else reading.place
    if domain:
        return domain[0], (domain[1] - domain[0]) / length, place, None, flipped
    low = float(positions[0]) - place * spacing
    return low, spacing, place, None if even else positions, flipped


def _place(first: float, spacing: float, length: int) -> float:
    """Cell centres if that makes the domain start at a round number. Positions are unaffected."""
    unit = 10 ** math.floor(math.log10(spacing * length * 1.001)) / 2

    def is_round(value: float) -> bool:
        return abs(value - unit * round(value / unit)) < 1e-2 * spacing

    return 0.5 if is_round(first - spacing / 2) and not is_round(first) else 0.0


def _per_axis(given: tuple[Any, ...], axis: str, reading: FileContents, flag: str) -> Any:
    if len(given) > len(reading.space):
        raise UsageError(f"--{flag} has {len(given)} entries for {len(reading.space)}D data.")
    return given[min(AXES.index(axis), len(given) - 1)] if given else None


def _rounding(values: np.ndarray) -> float:
    precision = np.finfo(values.dtype if values.dtype.kind == "f" else float).eps
    return 2 * float(precision) * float(np.abs(values).max())


def _digits(values: np.ndarray) -> int:
    return 6 if values.dtype == np.float32 else 12


def _tidy(value: float, digits: int, scale: float | None = None) -> float:
    """Without the noise of rounding, so that 0.01 is not 0.009999999776."""
    scale = abs(value) if scale is None else scale
    return round(value, digits - 1 - math.floor(math.log10(scale))) + 0.0 if scale else 0.0
