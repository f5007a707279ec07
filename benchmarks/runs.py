"""Ordinary runs and generated truth, for benchmarks that measure what a user would get."""

import time
from collections.abc import Sequence
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from pdeloom.base.home import storage_root
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.generation import generate
from pdeloom.data.reader import SourceReader
from pdeloom.data.recipe import read_recipe
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.saving import load_emulator
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.launch.request import make_request
from pdeloom.training.checkpoints import Checkpoints
from pdeloom.training.initial import initial_emulator, prepare
from pdeloom.training.local import train_here
from pdeloom.training.plan import Plan, RunData, Typed
from pdeloom.training.sources import DataEntry


class Lap(NamedTuple):
    """A finished run's best model."""

    emulator: Emulator
    readers: list[SourceReader]
    seconds: float
    steps: int
    validation: float

    def errors(self, split: str, measure: str = "nrmse") -> dict[str, float]:
        scores = evaluate(self.emulator, self.readers, split)
        return {name: getattr(score, measure) for name, score in scores.items()}

    def error(self, split: str, measure: str = "nrmse") -> float:
        return fmean(self.errors(split, measure).values())


def dataset_for(reference: str) -> Dataset:
    """A dataset, or a recipe's, which is generated into pdeloom's storage if it is missing."""
    return DataEntry.of(reference, Location.of(storage_root())).open(generate)


def lap(preset: str, data: str, *overrides: str, parent: Emulator | None = None) -> Lap:
    """By the product's own loop on one thread, without MLflow."""
    torch.set_num_threads(1)
    dataset = dataset_for(data)
    request = make_request(preset, Typed(overrides=overrides, flags={"data": dataset.root.uri}))
    with TemporaryDirectory() as scratch:
        plan = Plan.of(request.config, [dataset], request.storage).replace(folder=scratch)
        held = RunData(plan)
        prepare(plan, held, initial_emulator(plan, held, parent or request.parent, lambda _: None))
        train_here(plan)
        last = Checkpoints(Location.of(scratch)).latest(print)
    model, at = Emulator.with_weights(last.blueprint, last.best or last.weights), last.position
    return Lap(model, held.readers, at.seconds, at.step, at.best_score or float("inf"))


def trained(preset: str, data: str, overrides: Sequence[str] = ()) -> tuple[Emulator, float]:
    """The model of a run on one thread, and its CPU seconds with validation and testing."""
    from pdeloom.launch.run import start_run

    torch.set_num_threads(1)
    dataset_for(data)
    settings = (*overrides, "engine=plain", "register_model=false")
    began = time.process_time()
    result = start_run(make_request(preset, Typed(overrides=settings, flags={"data": data})))
    return load_emulator(result.model), time.process_time() - began


def solved_on(recipe: str, source: str, frames: int, count: int) -> Dataset:
    """The first of a source's test split, solved for longer."""
    whole = read_recipe(recipe)
    longer = whole.sources[source].replace(frames=frames, train=0, validation=0, test=count)
    wanted = whole.replace(sources={source: longer})
    return generate(wanted, Location.of(storage_root()) / f"datasets/longer-{wanted.digest}")
