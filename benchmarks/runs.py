"""Ordinary runs and generated truth, for benchmarks that measure what a user would get."""

import time
from collections.abc import Sequence

import torch

from benchmarks.race import dataset_for
from pdeloom.base.home import storage_root
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.generation import generate
from pdeloom.data.recipe import read_recipe
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.saving import load_emulator
from pdeloom.launch.request import make_request
from pdeloom.launch.run import start_run
from pdeloom.training.plan import Typed


def trained(preset: str, data: str, overrides: Sequence[str] = ()) -> tuple[Emulator, float]:
    """The model of a run on one thread, and its CPU seconds with validation and testing."""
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
