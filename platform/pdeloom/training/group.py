"""The workers of a run, of which there may be only one."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


class Group:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def from_leader(self, compute: Callable[[], T]) -> T:
        """What `compute` returns on the leader, on every worker."""
        box: list[Any] = [compute() if self.leads else None]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]
