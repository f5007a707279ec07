"""Noise injection. Each clip has its own seed, so its noise does not depend on the batch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class ClipNoise:
    """Most samples stay nearly clean, as a rollout's start is. Usual spreads go up to `most`."""

    def __init__(
        self, keys: Sequence[int], windows: int, most: float, device: torch.device
    ) -> None:
        self._generators = [torch.Generator().manual_seed(key) for key in keys]
        self._windows, self._most, self._device = windows, most, device
        self._spreads = most * self._draw(torch.rand, ()) ** 2 if most else torch.zeros(())

    def gaussian(self, shape: Sequence[int]) -> Tensor:
        """[sample, *shape], of spread 1."""
        return self._draw(torch.randn, shape)

    def usual(self, shape: Sequence[int]) -> Tensor:
        return self._spreads.view(-1, *[1] * len(shape)) * self.gaussian(shape)

    def rare(self, shape: Sequence[int]) -> Tensor:
        spreads = 5 * self._most * self._draw(torch.rand, ()) ** 4
        return spreads.view(-1, *[1] * len(shape)) * self.gaussian(shape)

    def _draw(self, draw: Callable[..., Tensor], shape: Sequence[int]) -> Tensor:
        parts = [draw(self._windows, *shape, generator=one) for one in self._generators]
        return torch.cat(parts).to(self._device, non_blocking=True)
