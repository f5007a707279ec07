"""From the times of a run's frames to stretches of even steps, and the length of such a step."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError

# Steps within these shares of the usual one are even, or near enough to be kept with a finding.
_EVEN, _NEAR = 1e-2, 5e-2
# So are a few that lie further off, as where an adaptive solver has missed an output time.
_RARE, _NEAR_IF_RARE = 0.1, 0.15
# A stretch this long is always kept; a shorter one if it is a quarter of the longest.
_LONG_ENOUGH = 16
_MOST_LEFT_OUT = 0.25


@dataclass
class Timeline:
    # Positions among the given times.
    pieces: list[np.ndarray]
    # None for a single frame.
    dt: float | None
    notes: list[str] = field(default_factory=list)
    # The shortest and longest step, and the first odd one, if the pieces' steps differ.
    uneven: dict[str, Any] | None = None


def resolution_of(times: np.ndarray) -> float:
    """By how much rounding to its stored type may have changed a difference of two times."""
    finite = np.abs(times[np.isfinite(times)])
    return float(np.spacing(finite.max())) if times.dtype.kind == "f" and len(finite) else 0.0


def is_usable(times: np.ndarray) -> bool:
    return bool(np.isfinite(times).all() and (len(times) == 1 or np.ptp(times) > 0))


def timeline(times: np.ndarray, resolution: float, vouched: bool, first_frame: int = 0) -> Timeline:
    """With `vouched`, the user has given a dt, and steps that nothing makes even are kept."""
    places, notes = np.arange(len(times)), []
    if len(times) == 1:
        return Timeline([places], None)
    if np.sign(np.diff(times)).sum() < 0:
        places = places[::-1]
        notes.append("Time runs backwards in the file, and is turned to run forwards.")
    steps = np.diff(times[places])
    if steps.min() >= 0 and 2 * resolution > steps.mean():
        notes.append(
            "The file's type rounds its times by over half a step, so steps count as even."
        )
        return Timeline([places], simplest(float(steps.mean()), resolution / len(steps)), notes)
    runs = _without_repeats(times, places, resolution)
    if repeated := len(times) - sum(map(len, runs)):
        notes.append(f"{repeated} frame(s) are repeated, as by a restart. The later copy is kept.")
    if not len(steps := np.concatenate([np.diff(times[run]) for run in runs])):
        raise UsageError("its times do not increase. Mend them, or pass --dt to count its frames.")
    usual = float(np.sort(steps)[len(steps) // 2])
    usual = float(steps[abs(steps - usual) <= _NEAR * usual + resolution].mean())
    rare = (abs(steps - usual) > _NEAR * usual + resolution).mean() <= _RARE
    near = (_NEAR_IF_RARE if rare else _NEAR) * usual + resolution
    pieces = [
        piece
        for run in runs
        for piece in np.split(run, 1 + np.flatnonzero(abs(np.diff(times[run]) - usual) > near))
    ]
    longest = max(pieces, key=len)
    least = max(2, min(_LONG_ENOUGH, len(longest) // 4))
    kept = [piece for piece in pieces if len(piece) >= least]
    left_out = sum(map(len, pieces)) - sum(map(len, kept))
    if left_out > _MOST_LEFT_OUT * len(times):
        if not vouched:
            stretch = f"{first_frame + longest.min()}:{first_frame + longest.max() + 1}"
            raise UsageError(
                f"its time steps are uneven, from {steps.min():.4g} to {steps.max():.4g}, and a "
                f"model learns one step. Keep the longest even stretch with --frames {stretch}, "
                "or interpolate the data to even times."
            )
        kept, left_out = runs, 0
    if len(kept) > 1:
        notes.append(
            f"The times have gaps or start again, so each run becomes {len(kept)} trajectories, "
            f"of {', '.join(str(len(piece)) for piece in kept[:6])}{', ...' * (len(kept) > 6)} "
            "frames, and no window spans a gap."
        )
    if left_out:
        notes.append(f"{left_out} frame(s) lie in no even stretch of {least}, and are left out.")
    inside = np.concatenate([np.diff(times[piece]) for piece in kept])
    # Where most steps are one and the same, a few odd ones do not move it.
    same = abs(inside - np.median(inside)) <= resolution + 1e-9 * usual
    step = inside[same].mean() if 1 - _RARE <= same.mean() < 1 else inside.mean()
    found = Timeline(kept, simplest(float(step), len(kept) * resolution / len(inside)), notes)
    if (odd := abs(inside - usual) > _EVEN * usual + resolution).any():
        frame = first_frame + int(np.concatenate([piece[:-1] for piece in kept])[odd.argmax()])
        found.uneven = {"shortest": inside.min(), "longest": inside.max(), "frame": frame}
    return found


def simplest(value: float, tolerance: float) -> float:
    """The number within the tolerance that is shortest to write, as a decimal or as 1/n."""
    tolerance = max(tolerance, 5e-12 * abs(value))
    for digits in range(1, 13):
        decimal, inverse = (float(f"{x:.{digits}g}") for x in (value, 1 / value if value else 0))
        if abs(decimal - value) <= tolerance:
            return decimal
        if (
            inverse > 1
            and inverse.is_integer()
            and math.isclose(1 / inverse, value, rel_tol=0, abs_tol=tolerance)
        ):
            return 1 / inverse
    return value


def _without_repeats(times: np.ndarray, places: np.ndarray, resolution: float) -> list[np.ndarray]:
    """A step back drops the frames that are written again. One to the start opens a new run."""
    if (np.diff(times[places]) > resolution).all():
        return [places]
    close = max(resolution, _EVEN * float(np.median(abs(np.diff(times[places])))))
    runs: list[list[int]] = [[]]
    for place in places.tolist():
        if len(runs[-1]) > 1 and times[place] <= times[runs[-1][0]] + close:
            runs.append([])
        while runs[-1] and times[runs[-1][-1]] >= times[place] - close:
            runs[-1].pop()
        runs[-1].append(place)
    return [np.array(run) for run in runs]
