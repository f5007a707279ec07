"""One process and plain torch. Also the interface of every engine."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pdeloom.base.cuda import tf32
from pdeloom.data.stream import Batch
from pdeloom.objectives.objective import Objective
from pdeloom.training.config import TrainConfig
from pdeloom.training.hardware import uses_tf32
from pdeloom.training.layout import Layout
from pdeloom.training.optimizer import Optimizer


class Engine:
    """Owns the weights, gradients and optimiser state for the length of one stage."""

    def __init__(self, objective: Objective, config: TrainConfig, saved: dict[str, Tensor]) -> None:
        """`saved` is an earlier engine's `optimizer_state`, or empty for a fresh start."""
        self.objective, self.config = objective, config
        self.model, self._device = objective.emulator.model, objective.emulator.device
        self._tf32 = uses_tf32(config, self._device)
        if config.compile:
            # Importing torch's compiler takes seconds.
            from pdeloom.training.compiling import compile_passes

            compile_passes(self.model, self._device)
        self.optimizer = Optimizer(self.model, config.optimizer, objective.in_bfloat16)
        self._trained = [p for named in self.optimizer.members.values() for p in named.values()]
        self.optimizer.attach(self._distribute(), saved)

    def step(self, batches: Sequence[Batch], rate: float, steps_done: int) -> Tensor:
        """One update from these micro-batches. Returns their losses, or NaN if it failed."""
        self.optimizer.prepare(rate, steps_done)
        if self.config.compile:
            # What CUDA graphs wrote in the last step may be overwritten from here on.
            torch.compiler.cudagraph_mark_step_begin()
        with tf32(self._device, self._tf32):
            return self._update(batches)

    def weights(self) -> dict[str, Tensor]:
        """A copy of the whole model's weights, on the CPU. All workers call."""
        return {name: t.to("cpu", copy=True) for name, t in self.model.state_dict().items()}

    def optimizer_state(self) -> dict[str, Tensor]:
        return self.optimizer.whole_state()

    def close(self) -> None:
        self.optimizer.state.clear()

    def _distribute(self) -> dict[str, Layout]:
        return {rule: Layout([*named.values()]) for rule, named in self.optimizer.members.items()}

    def _update(self, batches: Sequence[Batch]) -> Tensor:
        losses = []
        for batch in batches:
            loss = self.objective(batch)
            (loss / len(batches)).backward()
            losses.append(loss.detach())
        if clip := self.config.optimizer.clip:
            torch.nn.utils.clip_grad_norm_(self._trained, clip, foreach=True)
        self.optimizer.step()
        for parameter in self._trained:
            parameter.grad = None
        return torch.stack(losses)
