"""Frames that occur more than once, in whatever trajectory and at whatever time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from pdeloom.data.audit.findings import Finding
from pdeloom.data.manifest import SPLITS, Clip, Split
from pdeloom.data.statistics import MAXIMUM, MINIMUM

# So many trajectories that agree at the same frames are a common start, and not one run.
_CROWD = 4


def frame_hashes(block: np.ndarray) -> np.ndarray:
    """Of [trajectory, time, ...], as [trajectory, time]."""
    data, size = np.ascontiguousarray(block).data.cast("B"), block[0, 0].nbytes
    hashes = (xxh3_64_intdigest(data[at : at + size]) for at in range(0, len(data), size))
    return np.fromiter(hashes, np.uint64, len(data) // size).reshape(block.shape[:2])


class Repeats:
    def __init__(self, hashes: Sequence[np.ndarray], summaries: Sequence[np.ndarray]) -> None:
        lengths = [len(one) for one in hashes]
        self._count, every = len(lengths), np.concatenate(hashes)
        owner = np.repeat(np.arange(self._count), lengths)
        starts = np.cumsum([0, *lengths])
        _, kind, copies = np.unique(every, return_inverse=True, return_counts=True)
        rows = np.flatnonzero(copies[kind] > 1)
        # A frame at rest says nothing of where it came from, and neither does a uniform one.
        still = np.r_[(every[1:] == every[:-1]) & (owner[1:] == owner[:-1]), False]
        rows = rows[~(still | np.roll(still, 1))[rows]]
        # Runs with other parameters may pass through one state. Copies share a neighbour too.
        places: dict[tuple[int, int, int], list[tuple[int, int]]] = defaultdict(list)
        for row, trajectory in zip(rows.tolist(), owner[rows].tolist(), strict=True):
            frame = row - int(starts[trajectory])
            summary = summaries[trajectory][frame]
            for side in (-1, 1) if (summary[:, MINIMUM] < summary[:, MAXIMUM]).any() else ():
                inside = 0 <= frame + side < lengths[trajectory]
                key = (kind[row], side, kind[row + side]) if inside else (kind[row], 0, 0)
                places[key].append((trajectory, frame))
        # One may also start where another ends. A common start alone is given, and never asked.
        self._places = [
            found
            for (_, side, _), found in places.items()
            if len(found) > 1 and (side or len({frame == 0 for _, frame in found}) > 1)
        ]

    def runs(self) -> list[dict[int, int]]:
        """Trajectories that overlap, each with the time of its first frame on their common line."""
        links: dict[int, dict[int, int]] = defaultdict(dict)
        for (one, at), *others in self._places:
            crowd = len(others) + 1 >= max(_CROWD, self._count / 2)
            if not (crowd and all(frame == at for _, frame in others)):
                for other, frame in (place for place in others if place[0] != one):
                    links[one].setdefault(other, at - frame)
                    links[other].setdefault(one, frame - at)
        found: list[dict[int, int]] = []
        seen: set[int] = set()
        for root in (trajectory for trajectory in sorted(links) if trajectory not in seen):
            run, waiting = {root: 0}, [root]
            for one in waiting:
                for other in sorted(links[one].keys() - run.keys()):
                    run[other] = run[one] + links[one][other]
                    waiting.append(other)
            seen |= run.keys()
            found.append(run)
        return found

    def findings(
        self, splits: Mapping[Split, Sequence[Clip]], reported: set[int]
    ) -> Iterator[Finding]:
        """`reported` are trajectories whose leakage as a whole has been found already."""
        held: dict[int, list[tuple[Split, Clip]]] = defaultdict(list)
        for name, clips in splits.items() if self._places else ():
            for clip in clips:
                held[clip.trajectory].append((name, clip))
        leaking, example = {name: set[tuple[int, int]]() for name in SPLITS}, ""
        for places in self._places:
            sides = [
                (name, trajectory, frame)
                for trajectory, frame in places
                for name, clip in held[trajectory]
                if clip.start <= frame < clip.stop
            ]
            apart = {name: f"frame {frame} of trajectory {n} ({name})" for name, n, frame in sides}
            if len(apart) > 1 and not {trajectory for _, trajectory, _ in sides} <= reported:
                example = example or " is ".join(apart.values())
                for name, trajectory, frame in sides:
                    leaking[name].add((trajectory, frame))
        if example:
            counts = [
                f"{len(leaking[name])} {name}" for name in ("test", "validation") if leaking[name]
            ]
            yield Finding(
                "leakage",
                f"{' and '.join(counts)} frames also occur in another split: {example}. Errors "
                "measured on them are too good. Crop them with --frames, or hold out other runs.",
            )
