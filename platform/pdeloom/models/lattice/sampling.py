"""Between a source's points and the lattice's slots, on a grid and on a mesh."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.models.layers.cloud import Cloud
from pdeloom.models.layers.derivatives import derivative_count, derivatives
from pdeloom.models.layers.slots import Weights, resampled


@dataclass(frozen=True)
class OnGrid:
    grid: Grid
    trained: tuple[int, ...]
    pool: Weights
    unpool: Weights

    @property
    def periodic(self) -> tuple[bool, ...]:
        return self.grid.periodic

    def pooled(self, x: Float[Tensor, "batch *grid channel"]) -> Tensor:
        return resampled(self.pool, x)

    def spread(self, x: Float[Tensor, "batch *slots channel"]) -> Tensor:
        return resampled(self.unpool, x)

    def derivatives(self, frame: Tensor) -> Float[Tensor, "batch derivative field *grid"]:
        return derivatives(frame, self.grid, self.trained)


class OnMesh(Cloud):
    @property
    def periodic(self) -> tuple[bool, ...]:
        return (False,) * len(self.slots)

    def derivatives(self, frame: Tensor) -> Float[Tensor, "batch derivative field point"]:
        """The slopes of the fitted planes, and for the second derivatives what those miss."""
        values, dimensions = frame.movedim(1, -1), len(self.slots)
        fitted = torch.cat([self.pooled(values)[..., None, :], self.slopes(values)], -2)
        smooth, *slopes = (
            self.spread(fitted.flatten(-2)).unflatten(-1, fitted.shape[-2:]).unbind(-2)
        )
        found = [*(2 * slope for slope in slopes), 4 * (smooth - values)]
        found += [torch.zeros_like(values)] * (derivative_count(dimensions) - len(found))
        return torch.stack(found, 1).movedim(-1, 2)
