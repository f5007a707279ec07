"""The module that an engine wraps: a batch goes in, and its loss comes out."""

from collections import deque
from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from pdeloom.base.settings import Settings
from pdeloom.data.stream import Batch, ClipShape
from pdeloom.emulator.emulator import Binding, Emulator
from pdeloom.fields.resampling import resample
from pdeloom.models.interface import Resolutions
from pdeloom.objectives.losses import LOSSES, LossName


class ObjectiveSettings(Settings):
    # rollout: predict the next frames. decoding: the same, through the model's decoder.
    # reconstruction: read the newest input frame back from the encoded state.
    # super_resolution: decode a true frame from its own coarsening, with no step.
    objective: Literal["rollout", "decoding", "reconstruction", "super_resolution"] = "rollout"
    loss: LossName = "relative_l2"
    rollout: PositiveInt = 1
    # Steps before those, taken without gradients, so that the model meets its own errors.
    pushforward: NonNegativeInt = 0
    # Take the loss at the rollout's last step alone.
    last_only: bool = False
    # The spread of Gaussian noise on the history, in normalised units.
    noise: NonNegativeFloat = 0.0
    # Consecutive samples taken from each clip, each starting from true frames.
    windows: PositiveInt = 1
    # Trade a second forward pass for the memory of a long rollout.
    activation_checkpointing: bool = False

    @property
    def decodes(self) -> bool:
        return self.objective in ("decoding", "super_resolution")

    def clip_shape(self, history: int) -> ClipShape:
        return ClipShape(history, self.pushforward + self.rollout, self.windows)

    def target_factor(self, resolutions: Resolutions) -> int:
        """The grid that the loss is taken on."""
        decoded = resolutions.decodes if self.decodes else None
        return decoded or resolutions.writes


class Objective(nn.Module):
    def __init__(self, emulator: Emulator, settings: ObjectiveSettings, bfloat16: bool) -> None:
        super().__init__()
        self.emulator, self.settings, self.in_bfloat16 = emulator, settings, bfloat16

    def forward(self, batch: Batch) -> Tensor:
        settings, binding = self.settings, self.emulator.bind(batch.source)
        inputs, targets = binding.normalise(batch.inputs), binding.normalise(batch.targets)
        history = _windows(inputs, self.emulator.history)
        truth = _windows(targets[:, settings.pushforward :], settings.rollout)
        if settings.objective == "reconstruction":
            truth = self._written(history[:, -1:], binding)
        elif settings.objective == "super_resolution":
            truth = truth[:, :1]
            history = self._coarsened(truth, binding).expand_as(history)
        elif settings.last_only:
            truth = truth[:, -1:]
        if settings.noise:
            history = history + settings.noise * _noise(history, batch.keys)
        # Autocast starts here because DeepSpeed switches off one that starts outside it.
        with torch.autocast(history.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            frames = self._frames(history, binding)
        return LOSSES[settings.loss](torch.stack(frames, 1), truth)

    def _frames(self, history: Tensor, binding: Binding) -> list[Tensor]:
        model, s = self.emulator.model, self.settings
        output = model.decode if s.decodes else model.read
        if s.objective in ("reconstruction", "super_resolution"):
            return [output(model.encode(history, binding.context))]
        states = self.emulator.states(
            history, s.rollout, binding.context, s.activation_checkpointing, s.pushforward
        )
        return [output(state) for state in (deque(states, 1) if s.last_only else states)]

    def _written(self, frames: Tensor, binding: Binding) -> Tensor:
        reads, writes, _ = self.emulator.model.resolutions
        return resample(frames, binding.context.description, reads, writes)

    def _coarsened(self, frames: Tensor, binding: Binding) -> Tensor:
        resolutions = self.emulator.model.resolutions
        fine = self.settings.target_factor(resolutions)
        return resample(frames, binding.context.description, fine, resolutions.reads)


def _noise(like: Tensor, keys: Sequence[int]) -> Tensor:
    """Each clip's noise comes from its own key, and so does not depend on who else is drawing."""
    shape = (len(like) // len(keys), *like.shape[1:])
    draws = [torch.randn(shape, generator=torch.Generator().manual_seed(key)) for key in keys]
    return torch.cat(draws).to(like)


def _windows(clips: Tensor, length: int) -> Tensor:
    """Every run of `length` frames of [clip, time, ...], as [clip * window, length, ...]."""
    return clips.unfold(1, length, 1).movedim(-1, 2).flatten(0, 1)
