"""Putting the parts' frames in order of time: files joined into runs, and runs broken at gaps."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.clock import Clock, converted, spell_span
from pdeloom.importers import dates
from pdeloom.importers.axes import kept_part
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.parts import Part, naming
from pdeloom.importers.reading import refuse_steady
from pdeloom.importers.timeline import Timeline, is_usable, resolution_of, simplest, timeline

# One frame of a part's first trajectory.
Peek = Callable[[Part, int], np.ndarray]

# A file goes on from another if the step between them is at most this many of their own.
_JUMP = 4
_CANDIDATES = 8


@dataclass
class Track:
    """Equally long trajectories: the same frames of each kept sample of some parts."""

    segments: list[tuple[Part, range]]
    # Tracks of one run lie on either side of a gap in it.
    run: int
    # Of the first frame, for each sample.
    starts: np.ndarray

    @property
    def first(self) -> Part:
        return self.segments[0][0]

    @property
    def count(self) -> int:
        return len(self.first.plan.samples)

    @property
    def length(self) -> int:
        return sum(len(frames) for _, frames in self.segments)

    def cut(self, start: int, stop: int) -> Iterator[tuple[Part, range]]:
        for part, frames in self.segments:
            if stop > 0 and (wanted := frames[max(start, 0) : stop]):
                yield part, wanted
            start, stop = start - len(frames), stop - len(frames)


@dataclass
class Schedule:
    tracks: list[Track] = field(default_factory=list)
    # None if nothing says.
    dt: float | None = None
    # The files' own, before any flag.
    file_dt: float | None = None
    clock: Clock | None = None
    notes: list[str] = field(default_factory=list)
    uneven: dict[str, Any] | None = None


def schedule(parts: Sequence[Part], options: ImportOptions, peek: Peek) -> Schedule:
    """`--dt` and `--start-time` describe the files' frames, before any are cut."""
    found = Schedule()
    times, resolutions = _on_one_clock(parts, options, found)
    runs, steps = _runs(parts, times, peek), []
    if len(runs) < len(parts):
        found.notes.append(f"By their times, the {len(parts)} files are {len(runs)} run(s).")
    for number, run in enumerate(runs):
        with naming(run[0].files):
            stamps = np.concatenate([times[part] for part in run], 1) if run[0] in times else None
            resolution = max(resolutions.get(part, 0) for part in run)
            steps.append(_add_run(found, number, run, stamps, resolution, options))
    found.dt, found.file_dt = _common_step(runs, steps, found, options), steps[0]
    found.notes = list(dict.fromkeys(found.notes))
    return found


def _on_one_clock(
    parts: Sequence[Part], options: ImportOptions, found: Schedule
) -> tuple[dict[Part, np.ndarray], dict[Part, float]]:
    """Each part's times as [1 or sample, time], and how finely they were stored."""
    clock = found.clock = next((part.clock for part in parts if part.clock), None)
    times, resolutions = {}, {}
    for part in parts:
        if part.times is not None:
            with naming(part.files):
                times[part] = dates.on_clock(
                    np.atleast_2d(part.times).astype(float), part.clock, clock
                )
            own = resolution_of(part.times) * converted(1, part.clock, clock)
            resolutions[part] = max(own, resolution_of(times[part]))
    if not times or clock is None or not clock.origin:
        return times, resolutions
    everything = np.concatenate([stamps.ravel() for stamps in times.values()])
    wanted = options.model.clock if options.model else None
    # A frame or two do not show that they are monthly, but the model knows.
    expected = wanted and wanted.unit == "months" != clock.unit and len(everything) < 4
    if expected and len(everything) > 1:
        expected = converted(float(abs(np.diff(everything)).min()), clock, wanted) > 0.9
    with naming(parts[0].files):
        if not (expected or dates.is_monthly(everything, clock)):
            return times, resolutions
        found.clock, share = dates.month_clock(everything[np.isfinite(everything)], clock)
        found.notes.append("The frames are calendar months apart, which count as even steps.")
        months = {p: dates.whole_months(t, clock, found.clock) + share for p, t in times.items()}
    return months, {}


def _runs(parts: Sequence[Part], times: dict[Part, np.ndarray], peek: Peek) -> list[list[Part]]:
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
            alike = [run for run in earlier if run[-1].splits == part.splits]
            alike.sort(key=lambda run: _kinship(run[-1].label, part.label), reverse=True)
            due = [run for run in alike if _is_due(run[-1], part, times)][:_CANDIDATES]
            if run := next((r for r in due if _goes_on(r[-1], part, times, peek)), None):
                earlier.remove(run)
                run.append(part)
            else:
                runs.append([part])
    runs += [[part] for part in parts if part not in rising]
    order = {part: place for place, part in enumerate(parts)}
    return sorted(runs, key=lambda run: order[run[0]])


def _kinship(ours: str, theirs: str) -> int:
    """The files of one run have most of their path in common."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))))


def _is_due(before: Part, part: Part, times: dict[Part, np.ndarray]) -> bool:
    ours, theirs = times[part][0], times[before][0]
    steps = np.concatenate([np.diff(ours), np.diff(theirs)])
    return not len(steps) or ours[0] <= theirs[-1] + 1.5 * float(np.median(steps))


def _goes_on(before: Part, part: Part, times: dict[Part, np.ndarray], peek: Peek) -> bool:
    """Runs of an ensemble may start at any times, so the times alone prove nothing."""
    ours, theirs = times[part][0], times[before][0]
    if len(ours) == len(theirs) == 1:
        return True
    at = int(abs(theirs - ours[0]).argmin())
    last = peek(before, at)
    own = [last - peek(before, at - 1 if at else 1)] if len(theirs) > 1 else []
    first = peek(part, 0)
    own += [first - peek(part, 1)] if len(ours) > 1 else []
    jump, *usual = (float(np.linalg.norm(np.nan_to_num(step))) for step in (first - last, *own))
    step = np.median(np.concatenate([np.diff(ours), np.diff(theirs)]))
    return jump <= (0.1 if abs(theirs[at] - ours[0]) < step / 4 else _JUMP) * max(usual)


def _add_run(
    found: Schedule,
    number: int,
    run: list[Part],
    stamps: np.ndarray | None,
    resolution: float,
    options: ImportOptions,
) -> float | None:
    """Adds the run's tracks, and returns the step between its frames before any thinning."""
    owners = np.repeat(np.arange(len(run)), [part.frames for part in run])
    frames = np.concatenate([np.arange(part.frames) for part in run])
    if len(frames) == 1 and options.model is None:
        _refuse_one_frame(run[0])
    kept = kept_part(len(frames), "time", options, least=1 if options.model else 2)
    cut = slice(kept.start, kept[-1] + 1)
    if stamps is not None and not all(map(is_usable, stamps[:, cut])):
        if not options.dt:
            raise UsageError(
                "its times do not increase. Mend them, or pass --dt to count its frames."
            )
        stamps = None
    line = Timeline([np.arange(cut.stop - cut.start)], None)
    if stamps is not None:
        _check_same_steps(stamps[:, cut], resolution)
        line = timeline(stamps[0, cut], resolution, bool(options.dt), cut.start)
    found.notes += line.notes
    found.uneven = found.uneven or line.uneven
    own = run[0].dt and simplest(run[0].dt, 0)
    dt = options.dt or own or line.dt or 1.0
    replaced = stamps is None or not math.isclose(dt, line.dt or dt, rel_tol=1e-3)
    # A prediction goes on from the end of its input.
    for piece in line.pieces[-1:] if options.model else line.pieces:
        places = (piece + cut.start)[:: kept.step]
        if len(places) < 2 and options.model is None:
            continue
        if stamps is None:
            starts = np.array([places[0] * dt])
        elif replaced:
            starts = stamps[:, :1].ravel() + places[0] * dt
        else:
            starts = stamps[:, places[0]]
        if options.start_time is not None:
            starts = starts - (0 if stamps is None else stamps.min(1)) + options.start_time
        tidy = np.array([simplest(start, resolution / 2) for start in starts.tolist()])
        segments = [(run[owner], each) for owner, each in _ranges(owners[places], frames[places])]
        found.tracks.append(Track(segments, number, np.broadcast_to(tidy, len(run[0].splits))))
    return own or line.dt


def _common_step(
    runs: list[list[Part]], steps: list[float | None], found: Schedule, options: ImportOptions
) -> float | None:
    if not found.tracks:
        raise UsageError("--frames leaves no trajectory of 2 frames. Keep more.")
    dt = steps[0]
    for run, other in zip(runs, steps, strict=True):
        if not options.dt and not math.isclose(other or 1, dt or 1, rel_tol=1e-3):
            ours, theirs = (
                spell_span(converted(step or 1, found.clock, own[0].clock), own[0].clock)
                for step, own in ((dt, runs[0]), (other, run))
            )
            raise UsageError(
                f"{run[0].label} has dt {theirs}, but {runs[0][0].label} has {ours}. One source "
                "has one dt: import them separately, and train on both with --data twice."
            )
    if options.dt and dt and not math.isclose(options.dt, dt, rel_tol=1e-3):
        found.notes.append(
            f"--dt {options.dt:g} replaces the file's own time step, {spell_span(dt, found.clock)}."
        )
        found.clock = None
    if (dt := options.dt or dt) is None:
        found.notes.append(
            "The file holds no times, so time is counted in its frames (dt = 1). "
            "Pass --dt to store the physical time step."
        )
    return dt and simplest(dt * (options.cut("time").step or 1), 0)


def _check_same_steps(stamps: np.ndarray, resolution: float) -> None:
    steps = np.diff(stamps)
    if (
        steps.size
        and (odd := (abs(steps - steps[0]) > 1e-2 * abs(steps[0]) + 2 * resolution).any(1)).any()
    ):
        other = int(odd.argmax())
        raise UsageError(
            f"its times differ between trajectories: dt is {steps[0].mean():.4g} in trajectory 0 "
            f"and {steps[other].mean():.4g} in trajectory {other}, and a model learns one step. "
            "Interpolate them to common times; or save each one's dt in place of the times, and "
            "make that a parameter with --inputs."
        )


def _refuse_one_frame(part: Part) -> None:
    array = part.layout[0]
    if part.times is None:
        refuse_steady(f"'{array['key']}' of shape {array['shape']} has one state per sample")
    raise UsageError(
        f"it holds the single time {part.times.flat[0]:g}, and a trajectory needs 2 or more. Name "
        "all the files of the run, or their folder, and they are joined by their times."
    )


def _ranges(owners: np.ndarray, frames: np.ndarray) -> Iterator[tuple[int, range]]:
    """Evenly spaced frames of one owner, as few times over as it takes."""
    start, listed, of = 0, frames.tolist(), owners.tolist()
    while start < len(listed):
        stop = start + 1
        step = listed[stop] - listed[start] if of[stop : stop + 1] == [of[start]] else 1
        while (
            stop < len(listed) and of[stop] == of[start] and listed[stop] - listed[stop - 1] == step
        ):
            stop += 1
        yield of[start], range(listed[start], listed[stop - 1] + step, step)
        start = stop
