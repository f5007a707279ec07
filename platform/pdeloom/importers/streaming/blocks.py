"""Reading the planned part of a file in blocks of bounded size."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np

from pdeloom.importers.formats.contents import FileContents, Variable
from pdeloom.importers.schema.columns import Column
from pdeloom.importers.schema.plan import ReadPlan
from pdeloom.importers.streaming.staging import restaged

BLOCK_BYTES = 4 << 20
_NOISE = 1e-6


def block_shape(values_per_frame: int, length: int) -> tuple[int, int]:
    """Trajectories and frames per block: several whole trajectories, or a piece of one."""
    frames = max(1, BLOCK_BYTES // (4 * values_per_frame))
    return max(1, frames // length), min(frames, length)


def read_block(
    reading: FileContents,
    plan: ReadPlan,
    columns: Sequence[Column],
    samples: range,
    frames: range,
    datums: Sequence[float] | None = None,
) -> np.ndarray:
    """[trajectory, time, column, x(, y)] of the file's samples and frames, on the kept grid.

    It is float32 less `datums`, or float64 without them. Columns off the grid have no x and y.
    """
    on_grid = any(column.in_space for column in columns)
    ranges, backwards = {"sample": samples, "time": frames[:: 1 if frames.step > 0 else -1]}, []
    for place, (name, axis) in enumerate(plan.space.items() if on_grid else ()):
        last, kept = reading.length(name) - 1, axis.kept
        ranges[name] = (
            range(last - kept[-1], last - kept[0] + 1, kept.step) if axis.flipped else kept
        )
        backwards += [3 + place] * axis.flipped
    box = {name: slice(kept[0], kept[-1] + 1, kept.step) for name, kept in ranges.items()}
    n, t, *space = (len(kept) for kept in ranges.values())
    shape = (n, t, len(columns), *(*space, 1, 1, 1)[:3])
    parts = {v: reading.variables[v].read(box) for v in {column.variable for column in columns}}
    whole, kind = next(iter(parts.values())), float if datums is None else np.float32
    # Values beyond float32 become infinite, and are reported as that.
    with np.errstate(over="ignore", invalid="ignore"):
        in_order = [column.channel for column in columns] == list(range(len(columns)))
        if len(parts) == 1 and in_order and whole.shape == shape and not any(datums or ()):
            block = whole.astype(kind, order="C", copy=False)
        else:
            block = np.empty(shape, kind)
            for place, column in enumerate(columns):
                values = parts[column.variable][:, :, column.channel]
                datum = datums[place] if datums else 0
                block[:, :, place] = values - np.float64(datum) if datum else values
    block = np.flip(block, (*backwards, *[1] * (frames.step < 0)))
    return np.ascontiguousarray(block).reshape(*shape[:3], *space)


def for_streaming(reading: FileContents, spans: dict[str, int], stack: ExitStack) -> FileContents:
    """With a copy on disk of each array that blocks of these spans would read slowly."""
    reading = replace(reading, variables=list(map(copy, reading.variables)))
    for variable in reading.variables:
        if variable.in_time and variable.in_space and _is_scattered(variable, spans):
            scratch = stack.enter_context(TemporaryFile(prefix="pdeloom-"))  # noqa: SIM115
            variable.array = restaged(variable, scratch)
    return reading


def has_imaginary_part(variable: Variable) -> bool:
    """More of one than an inverse Fourier transform leaves in a real field."""
    points = math.prod(variable.length(axis) for axis in ("field", "x", "y", "z"))
    count, length = block_shape(4 * points, variable.length("time"))
    for sample in range(0, variable.length("sample"), count):
        for frame in range(0, variable.length("time"), length):
            box = {"sample": slice(sample, sample + count), "time": slice(frame, frame + length)}
            values = np.nan_to_num(np.abs(variable.read(box)))
            if values[:, :, 1::2].max() > _NOISE * values[:, :, ::2].max():
                return True
    return False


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
