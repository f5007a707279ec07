"""What the loop tells the outside, and the figures that it gathers for that."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Protocol, TypeVar

T = TypeVar("T")

# A metric is named by what it measures and, if it is of one source, that source.
Metrics = dict[tuple[str, str | None], float]


class Event(NamedTuple):
    step: int
    metrics: Metrics | None = None
    message: str = ""
    tags: dict[str, str] | None = None
    # In the config's steps, which under a budget of seconds are not those that were taken.
    progress: float = -1


@dataclass(frozen=True)
class CallbackEvent:
    """What a callback is given, each time that training logs metrics.

    Attributes:
        step: The optimiser steps taken so far.
        metrics: By their names in MLflow, such as `train/loss` or `validation/nrmse`.
        run_id: The MLflow run.
    """

    step: int
    metrics: dict[str, float]
    run_id: str


class Reporter(Protocol):
    def report(self, event: Event) -> None: ...

    def flush(self) -> None:
        """Return once every event so far would outlive a crash. Any thread may call."""

    def wants_stop(self) -> bool:
        """Whether the user has asked the run to save and stop."""


class Recorder:
    """Keeps a run's events, and asks it to stop once `stop` says so."""

    def __init__(self, stop: Callable[[Event], bool] = lambda event: False) -> None:
        self.events: list[Event] = []
        self._stop = stop

    def report(self, event: Event) -> None:
        self.events.append(event)

    def flush(self) -> None:
        """Nothing here outlives the process."""

    def wants_stop(self) -> bool:
        return bool(self.events) and self._stop(self.events[-1])

    def curve(self, measure: str, source: str | None = None) -> dict[int, float]:
        key = (measure, source)
        return {e.step: e.metrics[key] for e in self.events if e.metrics and key in e.metrics}


class Meter:
    """Loss, throughput and time spent waiting for data, between one reading and the next."""

    def __init__(self) -> None:
        self._began = self._lap = time.perf_counter()
        self._reset()

    def lap(self) -> float:
        """The seconds since the last call, without pauses."""
        began, self._lap = self._lap, time.perf_counter()
        return self._lap - began

    def waiting_on(self, items: Iterable[T]) -> Iterator[T]:
        asked = time.perf_counter()
        for item in items:
            self._waited += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()

    @contextmanager
    def paused(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        pause = time.perf_counter() - began
        self._began, self._lap = self._began + pause, self._lap + pause

    def add(self, sources: Sequence[str], losses: Sequence[float], samples: int) -> None:
        self._samples += samples
        for source, loss in zip(sources, losses, strict=True):
            self._losses[source].append(loss)

    def read(self) -> Metrics:
        seconds = time.perf_counter() - self._began
        metrics: Metrics = {
            ("train/loss", None): fmean(loss for part in self._losses.values() for loss in part),
            ("samples_per_s", None): self._samples / seconds,
            ("data_wait_s", None): self._waited,
            ("data_wait_share", None): self._waited / seconds,
        }
        metrics |= {("train/loss", name): fmean(part) for name, part in self._losses.items()}
        self._reset()
        return metrics

    def _reset(self) -> None:
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._began, self._waited, self._samples = time.perf_counter(), 0.0, 0
