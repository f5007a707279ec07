"""What one step of one trajectory costs, for the model and for the solver that made the data."""

import time
from collections import deque
from typing import Any

import torch

from pdeloom.base.threads import one_thread
from pdeloom.evaluation.evaluate import Case

_BATCH_BYTES = 64 << 20


def step_cost(case: Case) -> dict[str, Any]:
    """Both are timed in batches, and on a CPU with one thread."""
    emulator, origin = case.emulator, case.reader.source.origin
    source = case.reader.description
    fitting = _BATCH_BYTES // (4 * emulator.history * len(source.fields) * source.grid.points)
    clips = case.clips[: max(1, min(case.batch_size, fitting))]
    history = case.reader.read([c._replace(stop=c.start + emulator.history) for c in clips])
    with one_thread():
        seconds = min(_time(case, torch.from_numpy(history)) for _ in range(2))
    refine = origin.get("recipe", {}).get("sources", {}).get(source.name, {}).get("refine")
    return {
        "model_seconds": seconds / (len(clips) * case.steps),
        "model_device": emulator.device.type,
        "batch": len(clips),
        "solver_seconds": origin.get("solver_seconds_per_frame"),
        "solver_devices": origin.get("solver_devices"),
        "solver_grid": refine and [size * refine for size in source.grid.shape],
    }


def _time(case: Case, history: torch.Tensor) -> float:
    began = time.perf_counter()
    (last,) = deque(case.emulator.frames(history, case.steps, case.binding, case.factor), 1)
    last.cpu()  # waits for a GPU
    return time.perf_counter() - began
