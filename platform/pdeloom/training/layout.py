"""How an optimiser's tensors on this worker relate to the model's whole parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, distributed


class Layout:
    """Every worker holds every parameter whole."""

    def __init__(self, local: Sequence[Tensor]) -> None:
        # What the optimiser updates.
        self.local = list(local)

    def holds(self, parameter: int) -> bool:
        """Whether any part of a parameter is on this worker."""
        return True

    def gather(self, local: Sequence[Tensor]) -> list[Tensor]:
        """From tensors shaped like `local` to ones shaped like the parameters. All workers call."""
        return list(local)

    def scatter(self, whole: Sequence[Tensor]) -> list[Tensor]:
        """The reverse of `gather`."""
        return list(whole)


class Fragment(NamedTuple):
    """`size` values that start at `start` in a flattened parameter and at `place` in a shard."""

    start: int
    place: int
    size: int


class ShardedLayout(Layout):
    """Each worker holds one flat shard, made of fragments of the parameters and padding."""

    def __init__(
        self, shard: Tensor, shapes: Sequence[torch.Size], fragments: dict[int, Fragment]
    ) -> None:
        super().__init__([shard])
        self._shapes, self._fragments = shapes, fragments

    def holds(self, parameter: int) -> bool:
        return parameter in self._fragments

    def gather(self, local: Sequence[Tensor]) -> list[Tensor]:
        (shard,) = local
        sizes = [shape.numel() for shape in self._shapes]
        flat = shard.new_zeros(sum(sizes))
        whole = flat.split(sizes)
        for index, (start, place, size) in self._fragments.items():
            whole[index][start : start + size] = shard[place : place + size]
        # Each value is non-zero on one worker only, so the sum is exact.
        distributed.all_reduce(flat)
        return [part.view(shape) for part, shape in zip(whole, self._shapes, strict=True)]

    def scatter(self, whole: Sequence[Tensor]) -> list[Tensor]:
        shard = torch.zeros_like(self.local[0])
        for index, (start, place, size) in self._fragments.items():
            shard[place : place + size] = whole[index].flatten()[start : start + size]
        return [shard]
