"""Streaming a user's trajectories into shards, past the audit's scan."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np
import pyarrow as pa

from pdeloom.base.errors import UsageError
from pdeloom.base.progress import Progress
from pdeloom.base.storage import Location
from pdeloom.data.audit.scan import Scan
from pdeloom.data.manifest import Shard
from pdeloom.data.shards import BATCH_BYTES, SHARD_BYTES, ShardWriter
from pdeloom.data.writer import Draft
from pdeloom.importers.direct import uncached
from pdeloom.importers.inputs import Inputs


def store(inputs: Inputs, draft: Draft, scan: Scan) -> tuple[tuple[Shard, ...], dict[int, str]]:
    """The shards, and where each dropped trajectory is first not finite."""
    starts = np.cumsum([0, *inputs.lengths])
    writers: list[ShardWriter] = []
    dropped: dict[int, str] = {}
    frames, room = 0, 0
    with (
        ExitStack() as shard,
        Progress("importing frames", int(starts[-1])) as progress,
    ):
        for first, frame, block in _finite_blocks(inputs, dropped):
            if not np.isfinite(scan.add(block, frame)).all():
                flaw, *_ = _flaws(inputs, first, frame, block).values()
                raise UsageError(
                    f"Non-finite value in {flaw}. Pass --drop-non-finite to leave out such "
                    "trajectories, or crop with --frames."
                )
            if frame == 0 and (room <= 0 or inputs.lengths[first] != frames):
                shard.close()
                frames, room = inputs.lengths[first], SHARD_BYTES
                path = draft.shard_path(0, len(writers))
                writer = shard.enter_context(_shard(draft.root, path, inputs, frames))
                writers.append(writer)
            writer.write(block)
            room -= block.nbytes
            progress.update(int(starts[first]) + frame + math.prod(block.shape[:2]))
    return tuple(writer.shard for writer in writers), dropped


@contextmanager
def _shard(root: Location, path: str, inputs: Inputs, frames: int) -> Iterator[ShardWriter]:
    direct = root.is_local and inputs.nbytes > SHARD_BYTES
    with (root / path).create() as file, uncached(file) if direct else nullcontext(file) as sink:
        shape = inputs.description.frame_shape
        # Arrow writes a batch in four pieces, and each call into Python costs more than a copy.
        stream = pa.BufferedOutputStream(pa.PythonFile(sink, mode="w"), 512 << 10)
        try:
            yield (writer := ShardWriter(stream, path, shape, frames, BATCH_BYTES))
            writer.close()
        finally:
            stream.detach()


def _finite_blocks(
    inputs: Inputs, dropped: dict[int, str]
) -> Iterator[tuple[int, int, np.ndarray]]:
    if not inputs.options.drop_non_finite:
        yield from inputs.blocks()
        return
    # A pass of its own, because a flaw may come after much of its trajectory has been written.
    for first, frame, block in inputs.blocks():
        for trajectory, flaw in _flaws(inputs, first, frame, block).items():
            dropped.setdefault(trajectory, flaw)
    for first, frame, block in inputs.blocks():
        if kept := [i for i in range(len(block)) if first + i not in dropped]:
            yield first, frame, block if len(kept) == len(block) else block[kept]


def _flaws(inputs: Inputs, first: int, frame: int, block: np.ndarray) -> dict[int, str]:
    bad = ~np.isfinite(block).reshape(*block.shape[:3], -1).all(-1)
    flaws = {}
    for index in np.flatnonzero(bad.any((1, 2))).tolist():
        time, field = np.argwhere(bad[index])[0].tolist()
        part, sample = inputs.locate(first + index)
        what = "NaN" if np.isnan(block[index, time, field]).any() else "infinite in float32"
        flaws[first + index] = (
            f"trajectory {part.plan.samples[sample]}, frame {part.plan.frames[frame + time]} of "
            f"{part.label}, where '{inputs.description.field_names[field]}' is {what}"
        )
    return flaws
