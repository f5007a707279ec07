"""The module that an engine wraps: a batch goes in, and its loss comes out."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from pdeloom.base.settings import Settings
from pdeloom.data.stream import Batch, ClipShape
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.stepper import Start, Stepper
from pdeloom.fields.resampling import resample
from pdeloom.models.interface import Resolutions
from pdeloom.objectives.losses import LOSSES, LossName

RED = float(os.environ.get("RED", 0))
POWER = float(os.environ.get("POWER", 2))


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
    # The most that it is in units of each field's change per frame. Each sample draws its level.
    relative_noise: NonNegativeFloat = 0.0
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


class Lesson(NamedTuple):
    """Normalised frames [sample, time, field, x(, y)], NaN where masked."""

    history: Tensor
    truth: Tensor


def _forecast(given: Lesson, stepper: Stepper, s: ObjectiveSettings) -> Lesson:
    return given._replace(truth=given.truth[:, -1:]) if s.last_only else given


def _reconstruction(given: Lesson, stepper: Stepper, s: ObjectiveSettings) -> Lesson:
    (reads, writes, _), source = stepper.model.resolutions, stepper.context.description
    return given._replace(truth=resample(given.history[:, -1:], source, reads, writes))


def _super_resolution(given: Lesson, stepper: Stepper, s: ObjectiveSettings) -> Lesson:
    grids, truth = stepper.model.resolutions, given.truth[:, :1]
    coarse = resample(truth, stepper.context.description, s.target_factor(grids), grids.reads)
    return Lesson(coarse.expand_as(given.history), truth)


def _stepped(start: Start, stepper: Stepper, s: ObjectiveSettings) -> Sequence[object]:
    states = stepper.states(start, s.rollout, s.activation_checkpointing, s.pushforward)
    return deque(states, 1 if s.last_only else None)


def _encoded(start: Start, stepper: Stepper, s: ObjectiveSettings) -> Sequence[object]:
    return [stepper.model.encode(start.history, start.context)]


# What each objective makes of a sample, and the states that it reads its frames from.
_OBJECTIVES: dict[str, tuple[Callable[..., Lesson], Callable[..., Sequence[object]]]] = {
    "rollout": (_forecast, _stepped),
    "decoding": (_forecast, _stepped),
    "reconstruction": (_reconstruction, _encoded),
    "super_resolution": (_super_resolution, _encoded),
}


class Objective(nn.Module):
    def __init__(self, emulator: Emulator, settings: ObjectiveSettings, bfloat16: bool) -> None:
        super().__init__()
        self.emulator, self.settings, self.in_bfloat16 = emulator, settings, bfloat16
        # In a plain dict, so that an engine finds the model in one place only.
        self._steppers = {name: emulator.stepper(name) for name in emulator.sources}

    def forward(self, batch: Batch) -> Tensor:
        s, stepper = self.settings, self._steppers[batch.source]
        source, (lesson, states) = stepper.context.description, _OBJECTIVES[s.objective]
        given = Lesson(
            _windows(stepper.normalise(batch.history), self.emulator.history),
            _windows(stepper.normalise(batch.targets[:, s.pushforward :]), s.rollout),
        )
        history, truth = lesson(given, stepper, s)
        if s.noise or s.relative_noise:
            history = history + _noise(history, batch.keys, s, stepper)
        frames = self.emulator.history + s.pushforward + s.rollout
        inputs = {
            one.name: _windows(batch.inputs[one.name], frames)
            if one.in_time
            else batch.inputs[one.name].repeat_interleave(s.windows, 0)
            for one in source.inputs
        }
        start = stepper.start(history, inputs)
        output = stepper.reader(start, s.decodes)
        # Autocast starts here because DeepSpeed switches off one that starts outside it.
        with torch.autocast(history.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            prediction = torch.stack([output(state) for state in states(start, stepper, s)], 1)
        if not source.masked:
            return LOSSES[s.loss](prediction, truth, None)
        return LOSSES[s.loss](prediction, truth.nan_to_num(), truth.isfinite().float())


def _noise(like: Tensor, keys: Sequence[int], s: ObjectiveSettings, stepper: Stepper) -> Tensor:
    """Each clip's noise comes from its own key, and so does not depend on who else is drawing."""
    shape = (len(like) // len(keys), *like.shape[1:])
    draws, levels = [], []
    for key in keys:
        generator = torch.Generator().manual_seed(key)
        draws.append(torch.randn(shape, generator=generator))
        draws[-1][:, :-1] *= float(os.environ.get("OLD", 1))
        if RED:
            draws[-1] += RED * torch.randn(shape[0], 1, shape[2], *[1] * (len(shape) - 3), generator=generator)
        levels.append(torch.rand(shape[0], *[1] * (like.ndim - 1), generator=generator))
    noise, change = torch.cat(draws).to(like), stepper.context.change.view_as(stepper.scale)
    if stepper.known.promises.conserved:
        # The model could not take out again what it added to a total.
        noise = noise - noise.mean(tuple(range(3, like.ndim)), keepdim=True)
    # Most samples are nearly clean, as a rollout's start is, and a few are far off.
    return noise * (s.noise + s.relative_noise * torch.cat(levels).to(like) ** POWER * change)


def _windows(clips: Tensor, length: int) -> Tensor:
    """Every run of `length` frames of [clip, time, ...], as [clip * window, length, ...]."""
    return clips.unfold(1, length, 1).movedim(-1, 2).flatten(0, 1)
