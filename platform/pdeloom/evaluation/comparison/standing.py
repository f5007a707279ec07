"""One contender's figures: its error with an interval, and its cost."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import bootstrap
from torch import Tensor

from pdeloom.base.errors import RunError
from pdeloom.base.threads import one_thread
from pdeloom.data.manifest import Clip
from pdeloom.data.reader import SourceReader
from pdeloom.evaluation.comparison.contenders import Contender
from pdeloom.evaluation.measures import relative_l2
from pdeloom.evaluation.rollouts import batches
from pdeloom.fields.resampling import resample

CONFIDENCE = 0.95
# Rollouts are timed to this length, a multiple of the steps that a model may take at once.
TIMED_STEPS, _REPEATS = 12, 3


@dataclass(frozen=True)
class Standing:
    name: str
    kind: str
    model: str | None
    rel_l2: float
    # None for a single trajectory, and after a blow-up.
    interval: tuple[float, float] | None
    rel_l2_by_trajectory: list[float]
    parameters: int | None
    # With its ancestors'. None if any of them is not recorded.
    training_seconds: float | None
    trained_with: str | None
    # For one trajectory in a batch: the slope of time over rollout length, and its intercept.
    ms_per_step: float | None
    ms_to_start: float | None
    # No other contender is both cheaper and more accurate.
    on_frontier: bool = False
    different_data: bool = False
    seen_in_training: int = 0


@dataclass(frozen=True)
class Course:
    """The frames that every contender is given, and those that it must predict."""

    reader: SourceReader
    clips: Sequence[Clip]
    history: int
    steps: int
    factor: int
    device: torch.device

    def run(self, contender: Contender) -> Standing:
        errors: list[float] = []
        timing = None
        for stored in batches(self.reader, self.clips, self.history + self.steps):
            history, future = stored.to(self.device).split([self.history, self.steps], 1)
            truth = resample(future, self.reader.description, 1, self.factor)
            try:
                prediction = torch.stack(list(contender.frames(history, self.steps)), 1)
            except RunError:  # a solver says so when it blows up
                prediction = torch.full_like(truth, math.inf)
            errors += relative_l2(prediction, truth).tolist()
            with suppress(RunError):
                timing = timing or _timing(contender, history)
        cards = contender.card.with_ancestors()
        seconds = [card.training_seconds for card in cards if card.training_seconds is not None]
        return Standing(
            name=contender.name,
            kind=contender.kind,
            model=contender.reference,
            rel_l2=float(np.mean(errors)),
            interval=interval(errors),
            rel_l2_by_trajectory=errors,
            parameters=contender.parameters,
            training_seconds=sum(seconds) if len(seconds) == len(cards) else None,
            trained_with=contender.card.trained_with,
            ms_per_step=timing and timing[0],
            ms_to_start=timing and timing[1],
        )


def interval(errors: Sequence[float]) -> tuple[float, float] | None:
    """Of the mean, by resampling trajectories. It says nothing of another training seed."""
    if len(errors) < 2 or not np.isfinite(errors).all():
        return None
    low, high = bootstrap(
        (errors,),
        np.mean,
        batch=500,
        confidence_level=CONFIDENCE,
        method="percentile",
        random_state=0,
    ).confidence_interval
    return float(low), float(high)


def _timing(contender: Contender, history: Tensor) -> tuple[float, float]:
    if contender.kind == "persistence":
        return 0.0, 0.0
    with one_thread():
        laps = np.min([_lap_times(contender, history) for _ in range(_REPEATS)], 0)
    slope, start = np.polyfit(range(1, TIMED_STEPS + 1), laps.cumsum() * 1e3 / len(history), 1)
    return float(slope), max(0.0, float(start))


def _lap_times(contender: Contender, history: Tensor) -> np.ndarray:
    # A thread's own clock leaves out the time that it waited for a busy core.
    clock = time.thread_time if history.is_cpu else time.perf_counter
    times = [clock()]
    for frame in contender.frames(history, TIMED_STEPS):
        frame.flatten()[0].item()  # waits for a GPU
        times.append(clock())
    return np.diff(times)
