"""Sample order: a pure function of the seed and the step, whatever the number of workers."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from pdeloom.data.manifest import Clip


class Interleaving:
    """Which source each micro-batch comes from: a fixed cycle, evenly spread by weight."""

    def __init__(self, weights: Sequence[float]) -> None:
        length = min(max(256 * len(weights), math.ceil(16 * sum(weights) / min(weights))), 1 << 16)
        self._counts = [max(1, round(length * weight / sum(weights))) for weight in weights]
        self._cycle = sorted(
            ((turn + 0.5) / count, source, turn)
            for source, count in enumerate(self._counts)
            for turn in range(count)
        )

    def __getitem__(self, micro_batch: int) -> tuple[int, int]:
        """The source's index, and how many of the earlier micro-batches came from it."""
        cycles, place = divmod(micro_batch, len(self._cycle))
        _, source, turn = self._cycle[place]
        return source, cycles * self._counts[source] + turn


class Shuffle:
    """An endless sequence of clips of one length; each epoch holds every such clip once."""

    def __init__(self, trajectories: Sequence[Clip], length: int, seed: Sequence[int]) -> None:
        self._trajectories, self._length = trajectories, length
        counts = [max(0, clip.stop - clip.start - length + 1) for clip in trajectories]
        self._firsts = np.cumsum([0, *counts])
        self._total = total = int(self._firsts[-1])
        self._order = lru_cache(maxsize=2)(
            lambda epoch: np.random.default_rng([*seed, epoch]).permutation(total)
        )

    def __getitem__(self, position: int) -> Clip:
        epoch, place = divmod(position, self._total)
        number = self._order(epoch)[place]
        index = int(np.searchsorted(self._firsts, number, side="right")) - 1
        whole = self._trajectories[index]
        start = whole.start + int(number - self._firsts[index])
        return Clip(whole.trajectory, start, start + self._length)
