"""Free-running rollouts, which continue past the end of the stored trajectories."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeloom.data.manifest import Clip
from pdeloom.data.reader import SourceReader
from pdeloom.emulator.stepper import Stepper
from pdeloom.evaluation.rollouts import batches, firsts, inputs_of, weights_of


class FreeRollouts(NamedTuple):
    """A batch of free-running rollouts."""

    history: Float[Tensor, "rollout time field *grid"]
    # Each frame, with which rollouts have blown up so far. It stops early once all have.
    frames: Iterator[tuple[Tensor, Bool[Tensor, " rollout"]]]
    weights: Float[Tensor, "rollout point"] | None


def starts_of(windows: Sequence[Clip], history: int, most: int) -> list[Clip]:
    """The history of each trajectory's first window."""
    return [windows[n]._replace(stop=windows[n].start + history) for n in firsts(windows)][:most]


def free_rollouts(
    stepper: Stepper, reader: SourceReader, starts: Sequence[Clip], steps: int, factor: int
) -> Iterator[FreeRollouts]:
    timed = [one for one in stepper.known.description.inputs if one.in_time]
    for some in batches(reader, starts, 1 if any(one.in_space for one in timed) else 32):
        history = torch.from_numpy(reader.read(some)).to(stepper.mean.device)
        inputs = inputs_of(stepper, reader, some)
        if timed:
            each = [
                _extended_inputs(stepper, reader, clip, history.shape[1] + steps) for clip in some
            ]
            inputs |= {one.name: torch.cat([own[one.name] for own in each]) for one in timed}
        frames = _with_blow_up_flags(
            stepper, history, stepper.frames(history, steps, inputs, factor)
        )
        yield FreeRollouts(history, frames, weights_of(reader, some, factor, history.device))


def count_blow_ups(
    stepper: Stepper, reader: SourceReader, starts: Sequence[Clip], steps: int, factor: int
) -> int:
    runs = free_rollouts(stepper, reader, starts, steps, factor)
    return sum(max(int(lost.sum()) for _, lost in run.frames) for run in runs)


def _with_blow_up_flags(
    stepper: Stepper, history: Tensor, frames: Iterator[Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    check, lost = stepper.blow_up_check(history), history.new_zeros(len(history), dtype=torch.bool)
    for step, frame in enumerate(frames, 1):
        lost = lost | check.blown_up(frame, step).any(1)
        yield frame, lost
        if lost.all():
            return


def _extended_inputs(
    stepper: Stepper, reader: SourceReader, start: Clip, frames: int
) -> dict[str, Tensor]:
    """Extend time-dependent inputs by playing them back and forth, which avoids jumps."""
    length = min(frames, reader.locate(start.trajectory)[0].frames - start.start)
    inputs = inputs_of(stepper, reader, [start._replace(stop=start.start + length)])
    turn = max(1, length - 1)
    at = (turn - (torch.arange(frames) % (2 * turn) - turn).abs()).clamp(max=length - 1)
    timed = (one.name for one in stepper.known.description.inputs if one.in_time)
    return {name: inputs[name][:, at] for name in timed}
