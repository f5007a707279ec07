"""One protocol for a grid and a mesh: pooling to a lattice of slots, and back."""

from dataclasses import dataclass
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.fields.description import Description, Grid
from pdeloom.models.geometry.cloud import Cloud
from pdeloom.models.geometry.slots import Weights, pool_and_spread, resampled
from pdeloom.models.interface import Context
from pdeloom.models.layers.derivatives import derivative_count, derivatives


class Pooling(Protocol):
    @property
    def periodic(self) -> tuple[bool, ...]:
        """For each axis of the lattice."""

    @property
    def cover(self) -> Float[Tensor, "#batch *slots 1"]:
        """How much of the space around each slot the points fill. It is 1 throughout a grid."""

    def pool(
        self, x: Float[Tensor, "batch *grid channel"]
    ) -> Float[Tensor, "batch *slots channel"]:
        """From the points to the slots."""

    def unpool(
        self, x: Float[Tensor, "batch *slots channel"]
    ) -> Float[Tensor, "batch *grid channel"]:
        """From the slots to the points."""

    def derivatives(
        self, frame: Float[Tensor, "batch field *grid"]
    ) -> Float[Tensor, "batch derivative field *grid"]:
        """The first and the second along each axis, in units that no resolution changes."""


def pooling(context: Context, trained: Description, slots: tuple[int, ...]) -> Pooling:
    """For the points of a batch. `trained` is the source as the model was built for it."""
    if context.points is not None:
        return MeshPooling.of(context.points, slots)
    given, device = context.description, context.change.device
    cover = torch.ones((), device=device).expand(1, *slots, 1)
    weights = pool_and_spread(given, trained, slots, device)
    return GridPooling(given.grid, trained.grid.shape, cover, *weights)


@dataclass(frozen=True)
class GridPooling:
    grid: Grid
    trained: tuple[int, ...]
    cover: Tensor
    to_slots: Weights
    to_points: Weights

    @property
    def periodic(self) -> tuple[bool, ...]:
        return self.grid.periodic

    def pool(self, x: Tensor) -> Tensor:
        return resampled(self.to_slots, x)

    def unpool(self, x: Tensor) -> Tensor:
        return resampled(self.to_points, x)

    def derivatives(self, frame: Tensor) -> Tensor:
        return derivatives(frame, self.grid, self.trained)


class MeshPooling(Cloud):
    @property
    def periodic(self) -> tuple[bool, ...]:
        return (False,) * len(self.slots)

    def derivatives(self, frame: Tensor) -> Tensor:
        """The slopes of the fitted planes, and for the second derivatives what those miss."""
        values, dimensions = frame.movedim(1, -1), len(self.slots)
        fitted = torch.cat([self.pool(values)[..., None, :], self.slopes(values)], -2)
        smooth, *slopes = (
            self.unpool(fitted.flatten(-2)).unflatten(-1, fitted.shape[-2:]).unbind(-2)
        )
        found = [*(2 * slope for slope in slopes), 4 * (smooth - values)]
        found += [torch.zeros_like(values)] * (derivative_count(dimensions) - len(found))
        return torch.stack(found, 1).movedim(-1, 2)
