"""Streaming a user's trajectories into shards, past the audit's scan."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.base.progress import Progress
from pdeloom.base.storage import Location
from pdeloom.data.audit.scan import Scan
from pdeloom.data.manifest import Shard
from pdeloom.data.shards import SHARD_BYTES, ShardWriter, write_shard
from pdeloom.data.writer import Draft
from pdeloom.importers.inputs import Inputs


def store(inputs: Inputs, draft: Draft, scan: Scan) -> tuple[tuple[Shard, ...], dict[int, str]]:
    """The shards, and where each dropped trajectory is first not finite."""
    frame_shape, starts = inputs.description.frame_shape, np.cumsum([0, *inputs.lengths])
    writers: list[ShardWriter] = []
    dropped: dict[int, str] = {}
    flushes: list[Future[None]] = []
    frames, room = 0, 0
    with (
        ThreadPoolExecutor(1) as flusher,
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
                shard.enter_context(_flushed(draft.root / path, flusher, flushes))
                writer = shard.enter_context(write_shard(draft.root, path, frame_shape, frames))
                writers.append(writer)
            writer.write(block)
            room -= block.nbytes
            progress.update(int(starts[first]) + frame + math.prod(block.shape[:2]))
    for flush in flushes:
        flush.result()
    return tuple(writer.shard for writer in writers), dropped


@contextmanager
def _flushed(file: Location, flusher: Executor, flushes: list[Future[None]]) -> Iterator[None]:
    yield
    if file.is_local:
        flushes.append(flusher.submit(_flush, Path(file.uri)))


def _flush(path: Path) -> None:
    """Send a shard to the disk and free its pages, for the next shard to reuse.

    Otherwise a large import fills the memory with pages that nobody reads, which is slower and
    pushes out the file being read.
    """
    with path.open("rb") as file:
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise") and path.stat().st_size >= SHARD_BYTES:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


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
