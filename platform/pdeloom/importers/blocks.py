"""Reading the planned part of a file in blocks of bounded size."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from itertools import product
from tempfile import TemporaryFile

import numpy as np

from pdeloom.importers.describing import Plan
from pdeloom.importers.reading import Reading, Variable
from pdeloom.importers.staging import restaged

BLOCK_BYTES = 4 << 20


def block_shape(plan: Plan) -> tuple[int, int]:
    """Trajectories and frames per block: several whole trajectories, or a piece of one."""
    frames = max(1, BLOCK_BYTES // (4 * math.prod(plan.description.frame_shape)))
    return max(1, frames // len(plan.frames)), min(frames, len(plan.frames))


def read_block(reading: Reading, plan: Plan, samples: slice, frames: slice) -> np.ndarray:
    """Float32 [trajectory, time, field, x(, y)]; the slices count kept trajectories and frames."""
    ranges = {"sample": plan.samples[samples], "time": plan.frames[frames]}
    for name, axis in plan.space.items():
        last, kept = reading.length(name) - 1, axis.kept
        turned = range(last - kept[-1], last - kept[0] + 1, kept.step)
        ranges[name] = turned if axis.flipped else kept
    box = {name: slice(kept[0], kept[-1] + 1, kept.step) for name, kept in ranges.items()}
    n, t, x, y = (len(ranges.get(name, [0])) for name in ("sample", "time", "x", "y"))
    parts = [variable.read(box) for variable in reading.variables]
    # Values beyond float32 become infinite, and are reported as that.
    with np.errstate(over="ignore", invalid="ignore"):
        if len(parts) == 1:
            block = parts[0].astype(np.float32, order="C", copy=False)
        else:
            parts = [np.broadcast_to(part, (n, t, part.shape[2], x, y)) for part in parts]
            block = np.concatenate(parts, 2, dtype=np.float32, casting="unsafe")
    if plan.channels != list(range(block.shape[2])):
        block = block[:, :, plan.channels]
    flipped = tuple(3 + i for i, axis in enumerate(plan.space.values()) if axis.flipped)
    return np.ascontiguousarray(np.flip(block, flipped)).reshape(
        n, t, *plan.description.frame_shape
    )


def blocks(reading: Reading, plan: Plan) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each block after its first trajectory and first frame, in order."""
    count, length = block_shape(plan)
    starts = list(product(range(0, len(plan.samples), count), range(0, len(plan.frames), length)))
    spans = {"sample": count * plan.samples.step, "time": length * plan.frames.step}
    with ExitStack() as stack:
        if len(starts) > 4:
            reading = replace(reading, variables=list(map(copy, reading.variables)))
            for variable in reading.variables:
                if _is_scattered(variable, spans):
                    scratch = stack.enter_context(TemporaryFile(prefix="pdeloom-"))
                    variable.array = restaged(variable, scratch)
        for sample, frame in starts:
            cut = slice(sample, sample + count), slice(frame, frame + length)
            yield sample, frame, read_block(reading, plan, *cut)


def _is_scattered(variable: Variable, spans: dict[str, int]) -> bool:
    """Whether every block would touch much of the file, so that time would grow as its square."""
    array = variable.array
    if array.in_memory or array.nbytes <= BLOCK_BYTES:
        return False
    axes = list(zip(variable.axes, array.shape, array.chunks or array.shape, strict=True))
    if array.chunks:
        return math.prod(max(1, min(c, n) / spans.get(name, n)) for name, n, c in axes) > 4
    run = array.dtype.itemsize
    for name, length, _ in axes if array.column_major else reversed(axes):
        run *= min(length, spans.get(name, length))
        if spans.get(name, length) < length:
            break
    return run < min(BLOCK_BYTES // 8, 32 << 10)
