"""Training in this process, with neither Ray nor MLflow."""

from collections.abc import Callable, Sequence

import torch

from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.training.config import TrainConfig
from pdeloom.training.engines.plain import Engine
from pdeloom.training.events import Event
from pdeloom.training.fitting import Outline, fit
from pdeloom.training.group import Group
from pdeloom.training.initial import initial_emulator, prepare
from pdeloom.training.loop import Trainer
from pdeloom.training.plan import Plan, RunData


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


def prepared_plan(config: TrainConfig, datasets: Sequence[Dataset], folder: Location) -> Plan:
    outlines = [Outline.of(source) for dataset in datasets for source in dataset.manifest.sources]
    plan = Plan.of(fit(config, outlines), datasets, folder)
    data = RunData(plan)
    prepare(plan, data, initial_emulator(plan, data, None, print))
    return plan


def train_here(plan: Plan, device: str = "cpu", recorder: Recorder | None = None) -> Recorder:
    recorder = recorder or Recorder()
    Trainer(plan, Engine, Group(torch.device(device)), recorder).run()
    return recorder
