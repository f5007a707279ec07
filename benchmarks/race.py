"""Training for a given number of CPU seconds on one thread, for benchmarks that compare models.

The schedule follows the clock, so every contender ends it and none gets more time than another.
The clock counts reading, augmenting and stepping, and leaves out validation.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pdeloom.base.documents import read_document
from pdeloom.base.home import storage_root
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.generation import generate
from pdeloom.data.stream import Stream
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.training.config import TrainConfig
from pdeloom.training.engines.plain import Engine
from pdeloom.training.fitting import Outline, fit
from pdeloom.training.hardware import keep_freed_memory, uses_bfloat16
from pdeloom.training.initial import initial_emulator
from pdeloom.training.loop import stage_objective
from pdeloom.training.plan import Plan, RunData
from pdeloom.training.sources import DataEntry

# (seconds, error)
Curve = list[tuple[float, float]]


@dataclass
class Lap:
    """A finished run."""

    emulator: Emulator
    dataset: Dataset
    sources: list[str]
    seconds: float = 0.0
    steps: int = 0
    # The mean validation error, each time that it was measured.
    curve: Curve = field(default_factory=list)

    def errors(self, split: str, measure: str = "rel_l2") -> dict[str, float]:
        readers = [self.dataset.source(name) for name in self.sources]
        scores = evaluate(self.emulator.eval(), readers, split)
        return {name: getattr(score, measure) for name, score in scores.items()}

    def error(self, split: str, measure: str = "rel_l2") -> float:
        return fmean(self.errors(split, measure).values())

    @property
    def validation(self) -> float:
        return self.curve[-1][1]


def dataset_for(reference: str) -> Dataset:
    """A dataset, or a recipe's, which is generated into pdeloom's storage if it is missing."""
    return DataEntry.of(reference, Location.of(storage_root())).open(generate)


def config_for(
    preset: str, dataset: Dataset, source: str | None, overrides: Sequence[str] = ()
) -> TrainConfig:
    """A preset fitted to one source of a dataset, or with None to all of them."""
    document = read_document(preset, "config", overrides) | {"sources": [source] if source else []}
    outlines = [Outline.of(each) for each in dataset.manifest.sources]
    return fit(TrainConfig.parse(document, preset), outlines)


def race(
    config: TrainConfig,
    dataset: Dataset,
    budget: float,
    checks: int = 1,
    parent: Emulator | None = None,
    engine_type: Callable[..., Any] = Engine,
    by_steps: bool = False,
) -> Lap:
    """Trains for `budget` seconds, or steps, and validates at `checks` even intervals."""
    torch.set_num_threads(1)
    keep_freed_memory()
    with TemporaryDirectory() as scratch:
        plan = Plan.of(config, [dataset], Location.of(scratch))
        data = RunData(plan)
        emulator = initial_emulator(plan, data, parent, lambda line: None)
        lap, spent = Lap(emulator, dataset, [reader.name for reader in data.readers]), 0.0
        shares = list(accumulate(stage.share for stage in config.stages))
        for stage, share in zip(config.staged(), shares, strict=True):
            began, ends, done = spent, budget * share / shares[-1], 0
            feeds = data.feeds(stage, emulator.model.resolutions)
            shape = stage.clip_shape(emulator.history)
            stream = Stream(feeds, shape, config.seed, config.batch_size, config.micro_batches)
            objective = stage_objective(
                emulator, stage, uses_bfloat16(config, emulator.device, data.descriptions)
            )
            engine, schedule = engine_type(objective, config, {}), stage.schedule or config.schedule
            while spent < ends:
                clock, progress = time.process_time(), round(1e6 * (spent - began) / (ends - began))
                rate = config.optimizer.lr * stage.lr_scale * schedule.factor(progress, 10**6)
                engine.step(stream.micro_batches(lap.steps), rate, done)
                done, lap.steps = done + 1, lap.steps + 1
                lap.seconds += time.process_time() - clock
                spent = lap.steps if by_steps else lap.seconds
                if spent >= budget * (len(lap.curve) + 1) / checks:
                    lap.curve.append((lap.seconds, lap.error("validation")))
                    emulator.train()
    return lap


def time_until(curve: Curve, error: float) -> float | None:
    """Interpolated on logarithmic axes. None if the curve stays above."""
    if curve[0][1] <= error:
        return curve[0][0]
    for (early, high), (late, low) in pairwise(curve):
        if low <= error:
            return early * (late / early) ** (math.log(high / error) / math.log(high / low))
    return None
