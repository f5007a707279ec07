"""Training noise. A clip's comes from its own key, so it does not depend on who else is drawing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pdeloom.models.interface import Noise


class ClipNoise:
    def __init__(self, keys: Sequence[int], windows: int, device: torch.device) -> None:
        self._generators = [torch.Generator().manual_seed(key) for key in keys]
        self._windows, self._device = windows, device

    def gaussian(self, shape: Sequence[int]) -> Tensor:
        """[sample, *shape], of spread 1."""
        draws = [torch.randn(self._windows, *shape, generator=g) for g in self._generators]
        return torch.cat(draws).to(self._device)

    def up_to(self, most: float) -> Noise:
        """Most samples stay nearly clean, as a rollout's start is, and a few are far off."""
        draws = [torch.rand(self._windows, generator=g) for g in self._generators]
        spreads = most * torch.cat(draws).to(self._device) ** 2
        return lambda shape: spreads.view(-1, *[1] * len(shape)) * self.gaussian(shape)
