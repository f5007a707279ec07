"""What one step of one trajectory costs, for a model and for the solver that made the data."""

import time
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from pdeloom.base.threads import one_thread
from pdeloom.data.recipe import recipe_of
from pdeloom.emulator.arguments import typical_inputs
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.stepper import Stepper
from pdeloom.evaluation.evaluate import Case
from pdeloom.evaluation.rollouts import batches

# Rollouts are timed to this length, a multiple of the steps that a model may take at once.
TIMED_STEPS, _REPEATS, _BATCH = 12, 3, 16

# Starts a rollout of TIMED_STEPS, and gives its frames [batch, ...] one by one.
Rollout = Callable[[], Iterator[Tensor]]


class Cost(NamedTuple):
    """For one trajectory in a batch: the slope of time over rollout length, and its intercept."""

    ms_per_step: float
    ms_to_start: float


def time_steps(rollout: Rollout, batch: int, device: torch.device) -> Cost:
    """With one thread on a CPU. The fastest repeat of each step is the least disturbed."""
    # A thread's own clock leaves out the time that it waited for a busy core.
    clock = time.thread_time if device.type == "cpu" else time.perf_counter

    def laps() -> np.ndarray:
        times = [clock()]
        for frame in rollout():
            frame.flatten()[0].item()  # waits for a GPU
            times.append(clock())
        return np.diff(times)

    with one_thread():
        fastest = np.min([laps() for _ in range(_REPEATS)], 0)
    slope, start = np.polyfit(range(1, TIMED_STEPS + 1), fastest.cumsum() * 1e3 / batch, 1)
    return Cost(float(slope), max(0.0, float(start)))


def count_mflop(rollout: Rollout) -> float:
    """Of a step after the first, so without encoding. It does not vary with the machine."""
    frames = rollout()
    next(frames)
    # The counter does not know oneDNN's matrix product, nor the CPU's fused attention.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        steps = sum(1 for _ in frames)
    return counter.get_total_flops() / steps / 1e6


def random_rollout(stepper: Stepper, history: int, batch: int, factor: int) -> Rollout:
    """From made-up frames and inputs, which cost what any others do."""
    grid, known = stepper.description.grid, stepper.known
    noise = torch.randn(
        batch, history, *stepper.description.frame_shape, generator=torch.Generator()
    )
    frames = stepper.restore(noise.to(stepper.mean.device))
    inputs = typical_inputs(known, grid, batch, history + TIMED_STEPS)
    return lambda: stepper.frames(frames, TIMED_STEPS, inputs, factor)


def step_cost(case: Case) -> dict[str, Any]:
    emulator, source = case.emulator, case.reader.source
    batch = len(next(batches(case.reader, case.windows, case.batch_size)))
    rollout = random_rollout(case.stepper, emulator.history, batch, case.factor)
    recipe = recipe_of(source)
    return {
        "model_seconds": time_steps(rollout, batch, emulator.device).ms_per_step / 1e3,
        "model_device": emulator.device.type,
        "batch": batch,
        "solver_seconds": source.origin.get("solver_seconds_per_frame"),
        "solver_devices": source.origin.get("solver_devices"),
        "solver_grid": recipe and [size * recipe.refine for size in source.description.grid.shape],
    }


def mflop_per_step(emulator: Emulator) -> float:
    """On the grid that the model steps, as the mean over its sources."""
    return fmean(map(count_mflop, _rollouts(emulator, 1)))


def ms_per_step(emulator: Emulator) -> float:
    costs = (time_steps(one, _BATCH, emulator.device) for one in _rollouts(emulator, _BATCH))
    return fmean(cost.ms_per_step for cost in costs)


def _rollouts(emulator: Emulator, batch: int) -> list[Rollout]:
    factor = emulator.model.resolutions.writes
    return [
        random_rollout(emulator.stepper(source), emulator.history, batch, factor)
        for source in emulator.blueprint.trained_on
    ]
