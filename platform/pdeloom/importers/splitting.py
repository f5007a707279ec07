"""Dividing trajectories into the splits that their files do not give."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pdeloom.data.audit.findings import Finding
from pdeloom.data.audit.source import Audit
from pdeloom.data.manifest import SPLITS, Clip, Split
from pdeloom.importers.intake import Intake
from pdeloom.importers.options import ImportOptions

TRAJECTORY_SHARE = 0.1
# A split in time must hold a model's history and more, so it gets a larger share.
TIME_SHARE = 0.15


class Splitter:
    """The splits of the `kept` trajectories, and any leakage that they have avoided."""

    def __init__(
        self, intake: Intake, kept: Sequence[int], audit: Audit | None, notes: list[str]
    ) -> None:
        runs, equal = (audit.repeats.runs(), audit.duplicates) if audit else ([], [])
        together = [*equal, *map(list, runs)]
        number = {trajectory: place for place, trajectory in enumerate(kept)}
        pieces = [[number[one] for one in run if one in number] for run in intake.relatives]
        # With few runs, the pieces between their gaps must serve as trajectories of their own.
        if len(kept) - sum(len(run) - 1 for run in pieces if run) >= len(SPLITS):
            together += pieces
        given, lengths = ([each[one] for one in kept] for each in (intake.splits, intake.lengths))
        starts = {trajectory: start for run in runs for trajectory, start in run.items()}
        self.splits = split(given, lengths, together, intake.options, notes, starts)  # type: ignore[arg-type]
        self.avoided: list[Finding] = []
        copies = {one for group in equal for one in group}
        overlapping = sum(len(run) for run in runs if not run.keys() <= copies)
        if audit and overlapping and not any(audit.repeats.findings(self.splits, copies)):
            self.avoided.append(
                Finding(
                    "leakage",
                    f"{intake.description.name}: {overlapping} trajectories share frames, as "
                    "windows or branches of one run do. The splits are made to share none.",
                )
            )


def split(
    given: Sequence[Split | None],
    lengths: Sequence[int],
    together: Sequence[Sequence[int]],
    options: ImportOptions,
    notes: list[str],
    starts: Mapping[int, int],
) -> dict[Split, list[Clip]]:
    """Trajectories keep the split they are `given`; missing ones are carved out of train.

    `starts` places those that overlap on their common line of time.
    """
    labels: list[Split] = [label or "train" for label in given]
    if "train" not in labels:
        notes.append(
            f"The files hold only {' and '.join(sorted(set(labels)))} data, and a dataset needs a "
            "train split, so they are split anew. To keep a test file whole, pass it as --test."
        )
        labels = ["train"] * len(labels)
    asked: dict[Split, float | None] = {
        "test": options.test_share,
        "validation": options.validation_share,
    }
    missing = {name: share for name, share in asked.items() if name not in labels and share != 0}
    pool, size = _groups(labels, together), labels.count("train")
    in_time: dict[Split, float] = {}
    for place, (name, share) in enumerate(missing.items()):
        if len(pool) < 2:
            in_time[name] = share or TIME_SHARE
            continue
        wanted = max(1, round((share or TRAJECTORY_SHARE) * size))
        # Train, and each split still to come, keeps a group.
        taken = _take(pool, wanted, spare=min(len(pool) - 1, len(missing) - place))
        for trajectory in taken:
            labels[trajectory] = name
    clips: dict[Split, list[Clip]] = {name: [] for name in SPLITS}
    for trajectory, (label, length) in enumerate(zip(labels, lengths, strict=True)):
        clips[label].append(Clip(trajectory, 0, length))
    if in_time:
        _split_in_time(clips, in_time, starts, notes)
    return {name: members for name, members in clips.items() if members}


def _groups(labels: list[Split], together: Sequence[Sequence[int]]) -> list[list[int]]:
    """Train trajectories in a fixed shuffle, those that share frames or a run together."""
    sets = DisjointSet(member for group in together for member in group)
    for group in together:
        for member in group:
            sets.merge(group[0], member)
    leader = {member: sets[member] for member in sets}
    groups: dict[int, list[int]] = {}
    for trajectory, label in enumerate(labels):
        if label == "train":
            groups.setdefault(leader.get(trajectory, trajectory), []).append(trajectory)
    # Files are often sorted by a parameter, so their last trajectories are no fair sample.
    # RandomState's stream is frozen, so the digest does not depend on NumPy's version.
    pool = list(groups.values())
    return [pool[index] for index in np.random.RandomState(0).permutation(len(pool))]


def _take(pool: list[list[int]], wanted: int, spare: int) -> list[int]:
    """Remove groups of up to `wanted` trajectories in all, or else the smallest."""
    taken: list[int] = []
    left, remaining = [], len(pool)
    for group in pool:
        if len(taken) + len(group) <= wanted and remaining > spare:
            taken += group
            remaining -= 1
        else:
            left.append(group)
    if not taken:
        left.remove(taken := min(left, key=len))
    pool[:] = left
    return taken


def _split_in_time(
    clips: dict[Split, list[Clip]],
    shares: dict[Split, float],
    starts: Mapping[int, int],
    notes: list[str],
) -> None:
    earliest = min(starts.get(clip.trajectory, 0) for clip in clips["train"])
    whole = [(clip, starts.get(clip.trajectory, 0) - earliest) for clip in clips["train"]]
    frames = stop = max(start + clip.stop for clip, start in whole)

    def within(low: int, high: int) -> list[Clip]:
        """The longest parts alone, since the shortest sets the horizon."""
        parts = [Clip(c.trajectory, max(low - at, 0), min(high - at, c.stop)) for c, at in whole]
        longest = max(part.stop - part.start for part in parts)
        return [part for part in parts if part.stop - part.start == longest]

    told = []
    for name, share in shares.items():
        count = max(2, round(share * frames))
        if stop - count < 2:
            notes.append(f"There are too few trajectories and frames for a {name} split.")
            continue
        clips[name] = within(stop - count, stop)
        told.append(f"{name} {stop - count} to {stop - 1}")
        stop -= count
    if told:
        clips["train"] = within(0, stop)
        notes.append(
            "There is a single run to train on, so it is split in time, with no shared "
            f"frame: train has frames 0 to {stop - 1}, {', '.join(reversed(told))}. Errors then "
            "measure how a model continues this run, not how it does on new ones."
        )
