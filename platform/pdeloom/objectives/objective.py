"""The module that an engine wraps: a batch goes in, and its loss comes out."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from pdeloom.base.settings import Settings
from pdeloom.data.stream import Batch, ClipShape
from pdeloom.emulator.emulator import Emulator
from pdeloom.models.interface import Resolutions
from pdeloom.objectives.losses import LOSSES, LossName


class ObjectiveSettings(Settings):
    # rollout: predict the next frames. decoding: the same, through the model's decoder.
    # reconstruction: read the newest input frame back from the encoded state.
    objective: Literal["rollout", "decoding", "reconstruction"] = "rollout"
    loss: LossName = "relative_l2"
    rollout: PositiveInt = 1
    # Consecutive samples taken from each clip, each starting from true frames.
    windows: PositiveInt = 1
    # Trade a second forward pass for the memory of a long rollout.
    activation_checkpointing: bool = False

    def clip_shape(self, history: int) -> ClipShape:
        return ClipShape(history, self.rollout, self.windows)

    def target_factor(self, resolutions: Resolutions) -> int:
        """The grid that the loss is taken on."""
        decoded = resolutions.decodes if self.objective == "decoding" else None
        return decoded or resolutions.writes


class Objective(nn.Module):
    def __init__(self, emulator: Emulator, settings: ObjectiveSettings, bfloat16: bool) -> None:
        super().__init__()
        self.emulator, self.settings, self.in_bfloat16 = emulator, settings, bfloat16

    def forward(self, batch: Batch) -> Tensor:
        emulator, settings = self.emulator, self.settings
        model, binding = emulator.model, emulator.bind(batch.source)
        history = _windows(binding.normalise(batch.inputs), emulator.history)
        truth = _windows(binding.normalise(batch.targets), settings.rollout)
        # Autocast starts here because DeepSpeed switches off one that starts outside it.
        with torch.autocast(history.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            if settings.objective == "reconstruction":
                frames = [model.read(model.encode(history, binding.context))]
                truth = history[:, -1:]
            else:
                output = model.decode if settings.objective == "decoding" else model.read
                states = emulator.states(
                    history, settings.rollout, binding.context, settings.activation_checkpointing
                )
                frames = [output(state) for state in states]
        return LOSSES[settings.loss](torch.stack(frames, 1), truth)


def _windows(clips: Tensor, length: int) -> Tensor:
    """Every run of `length` frames of [clip, time, ...], as [clip * window, length, ...]."""
    return clips.unfold(1, length, 1).movedim(-1, 2).flatten(0, 1)
