"""Rolling a model out from the start of stored trajectories, beside what really happened."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import Clip
from pdeloom.data.reader import SourceReader
from pdeloom.emulator.emulator import Binding, Emulator
from pdeloom.emulator.matching import check_fields, differences
from pdeloom.fields.resampling import resample

_BATCH_BYTES = 64 << 20


class Rollouts(NamedTuple):
    """In physical units, on the target grid."""

    start: Float[Tensor, "trajectory 1 field *grid"]
    truth: Float[Tensor, "trajectory step field *grid"]
    prediction: Float[Tensor, "trajectory step field *grid"]


def bind_source(emulator: Emulator, reader: SourceReader, as_source: str | None = None) -> Binding:
    """The weights and statistics to use for a stored source: its own, or those it borrows."""
    given = reader.description
    if as_source is None and given.name not in emulator.sources:
        raise UsageError(
            f"The model was not trained on a source named '{given.name}'. Choose another with "
            f"--source, or pass --as-source with one of: {', '.join(emulator.sources)}."
        )
    known = emulator.known(as_source or given.name).description
    check_fields(given, known, emulator.model.any_resolution)
    if as_source is None and (found := differences(given, known)):
        raise UsageError(
            f"'{given.name}' is not what the model knows by that name: it has "
            f"{'; '.join(found)}. To use it all the same, pass --as-source {known.name}."
        )
    return emulator.bind(known.name, given)


def check_length(source: str, clips: Sequence[Clip], history: int, steps: int) -> None:
    shortest = min((clip.stop - clip.start for clip in clips), default=history + steps)
    if shortest < history + steps:
        remedy = f"Ask for at most {shortest - history} steps." if shortest > history else ""
        raise UsageError(
            f"'{source}' has trajectories of {shortest} frames, too few for a history of "
            f"{history} and {steps} steps. {remedy or 'Use longer ones.'}"
        )


def rollouts(
    emulator: Emulator,
    binding: Binding,
    reader: SourceReader,
    clips: Sequence[Clip],
    steps: int,
    factor: int | None = None,
    batch_size: int = 16,
) -> Iterator[Rollouts]:
    """Each clip's first frames are the history, and the next `steps` the truth."""
    history, source = emulator.history, reader.description
    factor, length = factor or emulator.finest_factor, history + steps
    check_length(source.name, clips, history, steps)
    for stored in batches(reader, clips, length, batch_size):
        frames = stored.to(emulator.device)
        prediction = list(emulator.frames(frames[:, :history], steps, binding, factor))
        known = resample(frames[:, history - 1 :], source, 1, factor)
        yield Rollouts(known[:, :1], known[:, 1:], torch.stack(prediction, 1))


def batches(
    reader: SourceReader, clips: Sequence[Clip], length: int, size: int = 16
) -> Iterator[Float[Tensor, "trajectory time field *grid"]]:
    """The first `length` frames of each clip, in batches of bounded memory."""
    clip_bytes = 4 * length * math.prod(reader.description.frame_shape)
    size = max(1, min(size, _BATCH_BYTES // clip_bytes))
    for first in range(0, len(clips), size):
        batch = [clip._replace(stop=clip.start + length) for clip in clips[first : first + size]]
        yield torch.from_numpy(reader.read(batch))
