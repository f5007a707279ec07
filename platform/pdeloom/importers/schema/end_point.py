"""Telling a periodic axis whose last point repeats its first from one whose ends merely agree."""

import numpy as np

from pdeloom.data.audit.values import FILL
from pdeloom.importers.formats.contents import FileContents
from pdeloom.importers.options import ImportOptions

_ROUNDING = 1e-6
_SAMPLES, _FRAMES = 3, 32


def repeats_its_start(
    reading: FileContents, axis: str, options: ImportOptions, notes: list[str]
) -> bool:
    if options.end_point == "keep" or reading.length(axis) < 6:
        return False
    given = options.boundary[min("xyz".index(axis), len(options.boundary) - 1) :][:1]
    boundary = given[0] if given else reading.boundary.get(axis, "unknown")
    if boundary not in ("periodic", "unknown"):
        return False
    if options.end_point == "drop":
        return _dropped(reading, axis, notes, "as asked")
    # A format that fixes where values lie in their cells has no point to spare.
    if reading.place is not None or not _ends_agree(_edges(reading, axis, 1, 2)):
        return False
    edges = _edges(reading, axis, _SAMPLES, _FRAMES)
    if not _ends_agree(edges):
        return False
    first, second, third, third_last, second_last, _ = edges
    # Walls make ends agree too: held at one value, or facing each other in a symmetric problem.
    mirrored = np.abs(second - second_last).max() <= _ROUNDING
    held = np.ptp(first, axis=0).max() <= 1e3 * _ROUNDING
    bends = [second_last - 2 * first + second, first - 2 * second + third]
    bends.append(third_last - 2 * second_last + first)
    across, *beside = (np.linalg.norm(bend) for bend in bends)
    if not mirrored and (boundary == "periodic" or (not held and across <= 3 * max(beside))):
        return _dropped(reading, axis, notes, "which repeats the first")
    if boundary == "periodic":
        notes.append(
            f"Both ends of {axis} hold the same values, which symmetry could explain, so both "
            "are kept. If the last point repeats the first, pass --end-point drop."
        )
    return False


def _dropped(reading: FileContents, axis: str, notes: list[str], why: str) -> bool:
    notes.append(
        f"The periodic end point of {axis} is dropped, {why}: {reading.length(axis) - 1} of "
        f"{reading.length(axis)} points are kept."
    )
    return True


def _edges(reading: FileContents, axis: str, samples: int, frames: int) -> np.ndarray:
    """The three lines at each end, as [line, time, all else], with each signal scaled to 1."""
    box = {
        name: slice(None, None, -(-reading.length(name) // count))
        for name, count in (
            ("sample", samples),
            ("time", frames),
            *((other, 64) for other in "xyz" if other != axis),
        )
    }
    fields = []
    for variable in reading.variables:
        if axis in variable.axes and "time" in variable.axes:
            ends = [variable.read(box | {axis: end}) for end in (slice(3), slice(-3, None))]
            place = 3 + "xyz".index(axis)
            lines = np.moveaxis(np.concatenate(ends, place).astype(float), place, 0)
            over, finite = (0, 1, 2, 4, 5), np.abs(lines) < FILL
            lines, count = np.where(finite, lines, 0), finite.sum(over, keepdims=True).clip(1)
            level = np.abs(lines).max(over, keepdims=True)
            lines = np.where(finite, lines - lines.sum(over, keepdims=True) / count, 0)
            peak = np.abs(lines).max(over, keepdims=True)
            # Ends may differ by the rounding of their type, which follows the level.
            if variable.array.dtype.kind in "fc":
                peak = np.maximum(peak, level * np.finfo(variable.array.dtype).eps / _ROUNDING)
            # The parts of a complex field share a scale: one may be rounding noise alone.
            peak = peak.max(keepdims=True) if variable.is_complex else peak
            fields.append((lines / np.where(peak, peak, 1)).transpose(0, 2, 1, 3, 4, 5))
    if not fields:
        return np.zeros((6, 1, 1))
    return np.concatenate([f.reshape(6, f.shape[1], -1) for f in fields], 2)


def _ends_agree(edges: np.ndarray) -> bool:
    return bool(edges.any() and np.abs(edges[0] - edges[-1]).max() <= _ROUNDING)
