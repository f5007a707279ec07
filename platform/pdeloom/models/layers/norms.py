"""Normalisation over a whole grid, for features [batch, x(, y), channel]."""

from torch import Tensor, nn


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(-1, 1)).movedim(1, -1)
