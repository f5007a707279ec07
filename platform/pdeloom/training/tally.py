"""Losses that stay on their device until they are needed, since reading one waits for a GPU."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pdeloom.training.group import Group

# A wish to stop, or a loss that is not finite, is noticed within about this long.
_SECONDS = 0.5


class Counted(NamedTuple):
    step: int
    # Of each micro-batch. A loss is the mean over the workers.
    sources: Sequence[str]
    losses: list[float]


class Tally:
    def __init__(self, group: Group) -> None:
        self._group, self._room, self._began = group, 1, time.perf_counter()
        self._waiting: list[tuple[int, Sequence[str], Tensor]] = []

    @property
    def is_due(self) -> bool:
        """The same on every worker."""
        return len(self._waiting) >= self._room

    def add(self, step: int, sources: Sequence[str], losses: Tensor) -> None:
        self._waiting.append((step, sources, losses))

    def read(self, wants_stop: bool) -> tuple[list[Counted], bool]:
        """One exchange carries the losses, any worker's wish to stop, and the workers' pace."""
        steps, sources, losses = zip(*self._waiting, strict=True)
        pace = (time.perf_counter() - self._began) / len(steps)
        news = torch.tensor([float(wants_stop), pace]).to(losses[0], non_blocking=True)
        *means, stop, pace = self._group.mean(torch.cat([*losses, news])).tolist()
        # The clock may have run ahead of a GPU, so the room only doubles.
        self._room = max(1, int(min(_SECONDS / max(pace, 1e-6), 2 * self._room)))
        self._waiting, self._began, each = [], time.perf_counter(), len(losses[0])
        by_step = (means[first : first + each] for first in range(0, len(means), each))
        return list(map(Counted, steps, sources, by_step)), bool(stop)
