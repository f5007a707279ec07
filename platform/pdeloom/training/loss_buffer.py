"""Losses that stay on their device until they are needed, since reading one waits for a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pdeloom.training.group import Group

# A request to stop, or a loss that is not finite, is noticed within about this long.
_SECONDS = 0.5


class StepLosses(NamedTuple):
    step: int
    # Of each micro-batch. A loss is the mean over the workers.
    sources: Sequence[str]
    losses: list[float]


class LossBuffer:
    def __init__(self, group: Group) -> None:
        self._group, self._capacity = group, 1
        self._waiting: list[tuple[int, Sequence[str], Tensor]] = []

    @property
    def is_due(self) -> bool:
        """The same on every worker."""
        return len(self._waiting) >= self._capacity

    def add(self, step: int, sources: Sequence[str], losses: Tensor) -> None:
        self._waiting.append((step, sources, losses))

    def read(self, wants_stop: bool, seconds: float) -> tuple[list[StepLosses], bool, float]:
        """One exchange carries the losses, any worker's stop request, and the time they took."""
        steps, sources, losses = zip(*self._waiting, strict=True)
        status = torch.tensor([float(wants_stop), seconds]).to(losses[0], non_blocking=True)
        *means, stop, seconds = self._group.mean(torch.cat([*losses, status])).tolist()
        # The clock may have run ahead of a GPU, so the capacity only doubles.
        self._capacity = max(
            1, int(min(_SECONDS * len(steps) / max(seconds, 1e-6), 2 * self._capacity))
        )
        self._waiting, each = [], len(losses[0])
        by_step = (means[first : first + each] for first in range(0, len(means), each))
        return list(map(StepLosses, steps, sources, by_step)), bool(stop), seconds
