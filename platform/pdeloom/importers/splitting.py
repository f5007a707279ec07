"""Dividing trajectories into the splits that their files do not give."""

from collections.abc import Sequence

import numpy as np

from pdeloom.data.manifest import SPLITS, Clip, Split
from pdeloom.importers.options import ImportOptions

TRAJECTORY_SHARE = 0.1
# A split in time must hold a model's history and more, so it gets a larger share.
TIME_SHARE = 0.15


def split(
    given: Sequence[Split | None],
    lengths: Sequence[int],
    duplicates: Sequence[Sequence[int]],
    options: ImportOptions,
    notes: list[str],
) -> dict[Split, list[Clip]]:
    """Trajectories keep the split they are `given`; missing ones are carved out of train."""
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
    pool, size = _groups(labels, duplicates), labels.count("train")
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
        _split_in_time(clips, in_time, notes)
    return {name: members for name, members in clips.items() if members}


def _groups(labels: list[Split], duplicates: Sequence[Sequence[int]]) -> list[list[int]]:
    """Train trajectories in a fixed shuffle, equal ones together."""
    leader = {member: group[0] for group in duplicates for member in group}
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
    clips: dict[Split, list[Clip]], shares: dict[Split, float], notes: list[str]
) -> None:
    whole = clips["train"]
    frames = stop = min(clip.stop for clip in whole)
    told = []
    for name, share in shares.items():
        count = max(2, round(share * frames))
        if stop - count < 2:
            notes.append(f"There are too few trajectories and frames for a {name} split.")
            continue
        clips[name] = [Clip(clip.trajectory, stop - count, stop) for clip in whole]
        told.append(f"{name} {stop - count} to {stop - 1}")
        stop -= count
    if told:
        clips["train"] = [Clip(clip.trajectory, 0, stop) for clip in whole]
        notes.append(
            "There is a single trajectory to train on, so it is split in time, with no shared "
            f"frame: train has frames 0 to {stop - 1}, {', '.join(reversed(told))}. Errors then "
            "measure how a model continues this run, not how it does on new ones."
        )
