"""A source's statistics, combined from per-frame summaries that a writer takes in passing."""

from collections.abc import Iterable, Sequence

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import Clip, Statistics

# Along the last axis of a summary. CHANGE is the mean squared difference from the frame before.
MEAN, VARIANCE, CHANGE, MINIMUM, MAXIMUM = range(5)

# Frames are taken in runs that stay in the processor's cache through all the passes over them.
_RUN_BYTES = 512 << 10


def summarise(frames: np.ndarray, previous: np.ndarray | None = None) -> np.ndarray:
    """Float64 [time, field, 5] of [time, field, x(, y)]; `previous` is the frame before them."""
    values = np.ascontiguousarray(frames, np.float32).reshape(*frames.shape[:2], -1)
    before = values[0] if previous is None else np.reshape(previous, values.shape[1:])
    with np.errstate(all="ignore"):
        summary = _summary(values, before, np.float32)
        peak = np.abs(summary[..., MINIMUM:]).max(-1)
        # Outside this range, squares overflow or underflow in float32.
        if ((peak > 1e12) | ((peak < 1e-12) & (peak > 0))).any():
            return _summary(values, before, np.float64)
    return summary


def _summary(values: np.ndarray, before: np.ndarray, precision: type) -> np.ndarray:
    step, points = max(1, _RUN_BYTES // values[0].nbytes), values.shape[-1]
    ones: np.ndarray = np.ones(points, precision)
    scratch: np.ndarray = np.empty(values[:step].shape, precision)
    sums: np.ndarray = np.empty((6, *values.shape[:2]), precision)
    for start in range(0, len(values), step):
        run: np.ndarray = values[start : start + step].astype(precision, copy=False)
        (rough, rest, squares, change, low, high), work = (
            sums[:, start : start + step],
            scratch[: len(run)],
        )
        run.min(-1, out=low)
        run.max(-1, out=high)
        np.divide(np.vecdot(run, ones), points, out=rough)
        np.subtract(run, rough[..., None], out=work)
        np.vecdot(work, ones, out=rest)
        np.vecdot(work, work, out=squares)
        np.subtract(run[0], before, out=work[0])
        np.subtract(run[1:], run[:-1], out=work[1:])
        np.vecdot(work, work, out=change)
        before = run[-1]
    rough, rest, squares, change, low, high = sums.astype(float)
    variance = np.maximum(0, squares / points - (rest / points) ** 2)
    return np.stack([rough + rest / points, variance, change / points, low, high], -1)


def combine(summaries: Sequence[np.ndarray], train: Iterable[Clip]) -> Statistics:
    """Statistics of the train clips, given one summary per whole trajectory."""
    parts = [summaries[clip.trajectory][clip.start : clip.stop] for clip in train]
    if not parts:
        raise UsageError("The train split is empty. Give it at least one trajectory.")
    frames = np.concatenate(parts)
    changes = np.concatenate([part[1:, :, CHANGE] for part in parts])
    return Statistics(
        mean=frames[..., MEAN].mean(0).tolist(),
        std=np.sqrt(frames[..., VARIANCE].mean(0) + frames[..., MEAN].var(0)).tolist(),
        change=np.sqrt(changes.sum(0) / max(1, len(changes))).tolist(),
        minimum=frames[..., MINIMUM].min(0).tolist(),
        maximum=frames[..., MAXIMUM].max(0).tolist(),
    )
