"""What one rollout step of one sample costs, without encoding or decoding."""

import time
from collections.abc import Callable
from statistics import fmean

import torch
from torch.utils.flop_counter import FlopCounterMode

from pdeloom.emulator.emulator import Emulator

_BATCH, _REPEATS = 16, 10


@torch.no_grad()
def stepping(emulator: Emulator, source: str, batch: int) -> Callable[[], object]:
    """A function that takes one step from a random state."""
    model, context = emulator.model, emulator.bind(source).context
    grid = [size // model.resolutions.reads for size in context.description.grid.shape]
    shape = (batch, emulator.history, len(context.description.fields), *grid)
    state = model.encode(torch.randn(shape, device=emulator.device), context)
    return torch.no_grad()(lambda: model.read(model.step(state)))


def mflop_per_step(emulator: Emulator) -> float:
    """Counted, so it is known before training and does not vary with the machine or its load."""
    counts = []
    for source in emulator.blueprint.trained_on:
        step = stepping(emulator, source, 1)
        # The counter does not know oneDNN's matrix product, nor the CPU's fused attention.
        with (
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
            FlopCounterMode(display=False) as counter,
        ):
            step()
        counts.append(counter.get_total_flops())
    return fmean(counts) / 1e6


def seconds(step: Callable[[], object], device: torch.device) -> float:
    # A lone thread's own clock leaves out the time that it waited for a busy core.
    alone = device.type == "cpu" and torch.get_num_threads() == 1
    clock = time.thread_time if alone else time.perf_counter
    began = clock()
    step()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return clock() - began


def ms_per_step(emulator: Emulator) -> float:
    """Timed in batches. The fastest repeat is the one that other trials disturbed least."""
    steps = [stepping(emulator, source, _BATCH) for source in emulator.blueprint.trained_on]
    best = [min(seconds(step, emulator.device) for _ in range(_REPEATS)) for step in steps]
    return 1e3 * fmean(best) / _BATCH
