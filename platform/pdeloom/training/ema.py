"""An exponential moving average of the trained weights, sharded as the optimiser's state is."""

import torch
from torch import Tensor

from pdeloom.training.optimizer import ShardableOptimizer


class MovingAverage:
    def __init__(
        self, optimizer: ShardableOptimizer, decay: float, saved: dict[str, Tensor]
    ) -> None:
        """It starts from `saved`, an earlier one's `state`, or else from the present weights."""
        self._optimizer, self._decay = optimizer, decay
        self._averages: dict[str, list[Tensor]] = {}
        for rule, layout in optimizer.layouts.items():
            self._averages[rule] = [local.detach().clone() for local in layout.local]
            if saved:
                whole = [saved[f"{name}/ema"] for name in optimizer.members[rule]]
                torch._foreach_copy_(self._averages[rule], layout.scatter(whole))

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        # Without the warm-up, a short run's average would be mostly its initial weights.
        decay = min(self._decay, (1 + steps_done) / (10 + steps_done))
        for rule, layout in self._optimizer.layouts.items():
            torch._foreach_lerp_(self._averages[rule], layout.local, 1 - decay)

    def weights(self) -> dict[str, Tensor]:
        """A copy on the CPU, by parameter. All workers call."""
        return {
            name: average.to("cpu", copy=True)
            for rule, layout in self._optimizer.layouts.items()
            for name, average in zip(
                self._optimizer.members[rule], layout.gather(self._averages[rule]), strict=True
            )
        }

    def state(self) -> dict[str, Tensor]:
        return {f"{name}/ema": average for name, average in self.weights().items()}
