"""Equal and nearly equal trajectories: sketches propose pairs, and the data confirms them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from pdeloom.data.audit.scan import SKETCH, Scan
from pdeloom.data.manifest import Clip
from pdeloom.data.statistics import MAXIMUM, MEAN, MINIMUM, VARIANCE

Pieces = Callable[[Clip], Iterator[np.ndarray]]

# Equal: no value differs by more than this share of its field's peak.
ROUNDING = 4 * float(np.finfo(np.float32).eps)
# Near: the root mean square difference is below this share of the fields' spread.
NEAR = 1e-2

# Covers ROUNDING and the rounding in the sketches themselves.
_EQUAL_RADIUS = 1e-5
# A search gives up after this many false candidates, so that a dense cluster is not all pairs.
_MISSES = 4
_MEASURED = 12


class Pair(NamedTuple):
    distance: float
    first: int
    second: int


class Neighbours:
    def __init__(self, scan: Scan, pieces: Pieces) -> None:
        self._pieces, self._horizon = pieces, scan.horizon
        frames = np.stack([summary[: scan.horizon] for summary in scan.summaries])
        sketches = scan.sketches
        self._finite = np.isfinite(frames).all((1, 2, 3)) & np.isfinite(sketches).all((1, 2))
        frames[~self._finite], sketches[~self._finite] = 0, 0
        mean = frames[..., MEAN].mean(1)
        spread = np.sqrt(frames[..., VARIANCE].mean(1) + frames[..., MEAN].var(1))
        self._peak = np.abs(frames[..., [MINIMUM, MAXIMUM]]).max((1, 3)).clip(1e-45)
        self._spread = np.maximum(spread, ROUNDING * self._peak)
        # Each trajectory is in its own units, so that no answer depends on the data's scale.
        self._by_peak = _features(sketches / self._peak[..., None], np.log(self._peak))
        centred = (sketches - mean[..., None] * scan.sketch_of_ones) / self._spread[..., None]
        self._by_spread = _features(centred, np.log(self._spread), np.arcsinh(mean / self._spread))

    def equal(self) -> list[list[int]]:
        """Groups of trajectories that are equal to float32 rounding."""
        if not len(usable := np.flatnonzero(self._finite)):
            return []
        # A tree is slow among identical points, so those enter it once.
        points, point_of = np.unique(self._by_peak[usable], axis=0, return_inverse=True)
        members: list[list[int]] = [[] for _ in points]
        for trajectory, point in zip(usable.tolist(), point_of.ravel().tolist(), strict=True):
            members[point].append(trajectory)
        tree = KDTree(points)
        gaps = tree.query(points, [2], distance_upper_bound=_EQUAL_RADIUS)[0][:, 0]
        sets = DisjointSet(usable.tolist())
        for point, here in enumerate(members):
            if (len(here) == 1 and gaps[point] > _EQUAL_RADIUS) or sets.subset_size(here[0]) > 1:
                continue
            misses = 0
            for other in (t for near in _outwards(tree, point) for t in members[near]):
                if not sets.connected(here[0], other):
                    if self._compare(here[0], other)[0] <= ROUNDING:
                        sets.merge(here[0], other)
                    elif (misses := misses + 1) == _MISSES:
                        break
        return sorted(sorted(group) for group in sets.subsets() if len(group) > 1)

    def near(self, equal: Sequence[Sequence[int]], side: np.ndarray) -> tuple[list[Pair], int, int]:
        """The closest pairs, measured; then about how many trajectories have a near neighbour,
        and how many of those have one on another `side`.
        """
        distinct = self._finite.copy()
        distinct[[member for group in equal for member in group[1:]]] = False
        everyone = np.flatnonzero(distinct)
        anywhere = self._nearest(everyone, everyone, rank=2)
        across = [
            pair
            for one in np.unique(side)
            for pair in self._nearest(
                everyone[side[everyone] == one], everyone[side[everyone] != one]
            )
        ]
        proposed = [pair for pairs in (anywhere, across) for pair in sorted(pairs)[: 2 * _MEASURED]]
        measured = {
            (a, b): self._compare(a, b)[1] for a, b in {(min(p[1:]), max(p[1:])) for p in proposed}
        }

        def count(pairs: list[Pair]) -> int:
            return sum(measured.get((min(p[1:]), max(p[1:])), p.distance) < NEAR for p in pairs)

        closest = sorted(Pair(d, *pair) for pair, d in measured.items() if d < NEAR)
        return closest, count(anywhere), count(across)

    def _nearest(self, these: np.ndarray, among: np.ndarray, rank: int = 1) -> list[Pair]:
        if not len(these) or len(among) < rank:
            return []
        # Twice NEAR, because a sketch's distance is off by up to about half.
        distances, found = KDTree(self._by_spread[among]).query(
            self._by_spread[these], [rank], distance_upper_bound=2 * NEAR
        )
        return [
            Pair(float(distance), int(one), int(among[index]))
            for one, distance, index in zip(these, distances[:, 0], found[:, 0], strict=True)
            if np.isfinite(distance) and among[index] != one
        ]

    def _compare(self, a: int, b: int) -> tuple[float, float]:
        """The largest difference over the peak, and the root mean square one over the spread."""
        largest, squares, count = 0.0, 0.0, 0
        peak, spread = (np.maximum(each[a], each[b]) for each in (self._peak, self._spread))
        ours, theirs = (self._pieces(Clip(one, 0, self._horizon)) for one in (a, b))
        for first, second in zip(ours, theirs, strict=True):
            count += first.size
            if not np.array_equal(first, second):
                if (np.isnan(first) != np.isnan(second)).any():
                    return np.inf, np.inf
                gap = np.subtract(first, second, dtype=float).reshape(*first.shape[:2], -1)
                gap[np.isnan(gap)] = 0
                largest = max(largest, (np.abs(gap).max((0, 2)) / peak).max())
                squares += (np.einsum("tfp,tfp->f", gap, gap) / spread**2).sum()
        return largest, float(np.sqrt(squares / count))


def _features(sketches: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
    """Points whose distances are root mean squares over the fields."""
    fields = sketches.shape[1]
    columns = [
        sketches.sum(1) / np.sqrt(SKETCH * fields),
        *(s / np.sqrt(4 * fields) for s in sizes),
    ]
    return np.concatenate(columns, 1)


def _outwards(tree: KDTree, point: int) -> Iterator[int]:
    """The points within the radius of equality, nearest first, looked up as they are needed."""
    seen: set[int] = set()
    count = 2 * _MISSES
    while True:
        _, found = tree.query(tree.data[point], count, distance_upper_bound=_EQUAL_RADIUS)
        yield from (index for index in found.tolist() if index < tree.n and index not in seen)
        if found[-1] == tree.n:
            return
        seen.update(found.tolist())
        count *= 4
