"""A source's statistics, combined from per-frame summaries that a writer takes in passing."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import Clip, Statistics

# Along the last axis of a summary. CHANGE is the mean squared difference from the frame before.
MEAN, VARIANCE, CHANGE, MINIMUM, MAXIMUM = range(5)


def summarise(frames: np.ndarray, previous: np.ndarray | None = None) -> np.ndarray:
    """Float64 [time, field, 5] of [time, field, x(, y)]; `previous` is the frame before them."""
    values = torch.from_numpy(np.require(frames, np.float32, "CW")).flatten(2)
    low, high = values.amin(-1), values.amax(-1)
    # Dividing by a power of two is exact, and keeps float32 squares from over- or underflowing.
    largest = torch.maximum(-low, high).nan_to_num(0, 0, 0).amax(0).clamp(min=1e-30)
    unit = torch.exp2(largest.log2().floor())
    values = values / unit[:, None]
    mean = values.mean(-1)
    spread = torch.linalg.vector_norm(values - mean[..., None], dim=-1)
    change = torch.zeros_like(mean)
    change[1:] = torch.linalg.vector_norm(values[1:] - values[:-1], dim=-1)
    if previous is not None:
        before = torch.tensor(previous, dtype=torch.float32).flatten(1) / unit[:, None]
        change[0] = torch.linalg.vector_norm(values[0] - before, dim=-1)
    squares = [(norm.double() * unit) ** 2 / values.shape[-1] for norm in (spread, change)]
    return torch.stack([mean.double() * unit, *squares, low.double(), high.double()], -1).numpy()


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
