"""Finding the files that continue each other in time, and so are one run."""

from collections.abc import Callable, Sequence
from itertools import groupby, takewhile

import numpy as np

from pdeloom.importers.discovery.parts import Part
from pdeloom.importers.times.timeline import is_usable

# One frame of a part's first trajectory.
ReadFrame = Callable[[Part, int], np.ndarray]

# A file goes on from another if the step between them is at most this many of their own.
_JUMP = 4
_CANDIDATES = 8


def joined_runs(
    parts: Sequence[Part], times: dict[Part, np.ndarray], read_frame: ReadFrame
) -> list[list[Part]]:
    """A file joins the run whose times it goes on from, if its values do too."""
    if all(stamps[0, 0] >= stamps[0, -1] for stamps in times.values()) and any(
        p.frames > 1 for p in times
    ):
        # The run is put together backwards, and turned as a whole.
        times = {part: -stamps for part, stamps in times.items()}
    timed = [p for p in parts if p in times and len(times[p]) == 1 and is_usable(times[p][0])]
    rising = sorted(
        (p for p in timed if times[p][0, 0] <= times[p][0, -1]), key=lambda p: times[p][0, 0]
    )
    runs: list[list[Part]] = []
    for _, together in groupby(rising, lambda part: times[part][0, 0]):
        earlier = list(runs)
        for part in together:
            alike = [run for run in earlier if _are_alike(run[-1], part)]
            alike.sort(key=lambda run: _common_prefix(run[-1].label, part.label), reverse=True)
            due = [run for run in alike if _times_continue(run[-1], part, times)][:_CANDIDATES]
            if run := next(
                (r for r in due if _values_continue(r[-1], part, times, read_frame)), None
            ):
                earlier.remove(run)
                run.append(part)
            else:
                runs.append([part])
    runs += [[part] for part in parts if part not in rising]
    order = {part: place for place, part in enumerate(parts)}
    return sorted(runs, key=lambda run: order[run[0]])


def _are_alike(ours: Part, theirs: Part) -> bool:
    return ours.splits == theirs.splits and ours.parameters == theirs.parameters


def _common_prefix(ours: str, theirs: str) -> int:
    """The files of one run have most of their path in common."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))))


def _times_continue(before: Part, part: Part, times: dict[Part, np.ndarray]) -> bool:
    ours, theirs = times[part][0], times[before][0]
    steps = np.concatenate([np.diff(ours), np.diff(theirs)])
    return not len(steps) or ours[0] <= theirs[-1] + 1.5 * float(np.median(steps))


def _values_continue(
    before: Part, part: Part, times: dict[Part, np.ndarray], read_frame: ReadFrame
) -> bool:
    """Runs of an ensemble may start at any times, so the times alone prove nothing."""
    ours, theirs = times[part][0], times[before][0]
    if len(ours) == len(theirs) == 1:
        return True
    at = int(abs(theirs - ours[0]).argmin())
    last = read_frame(before, at)
    own = [last - read_frame(before, at - 1 if at else 1)] if len(theirs) > 1 else []
    first = read_frame(part, 0)
    own += [first - read_frame(part, 1)] if len(ours) > 1 else []
    jump, *usual = (float(np.linalg.norm(np.nan_to_num(step))) for step in (first - last, *own))
    step = np.median(np.concatenate([np.diff(ours), np.diff(theirs)]))
    return jump <= (0.1 if abs(theirs[at] - ours[0]) < step / 4 else _JUMP) * max(usual)
