"""The model that a run starts from, stored as its checkpoint at step 0."""

from collections.abc import Callable, Sequence

import torch

from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.manifest import Source
from pdeloom.emulator.blueprint import Blueprint, KnownSource, Promises
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.transfer import adapt
from pdeloom.training.checkpoints import Checkpoint, Checkpoints, Position
from pdeloom.training.config import TrainConfig
from pdeloom.training.fitting import Outline, fit
from pdeloom.training.plan import Plan, RunData


def initial_emulator(
    plan: Plan, data: RunData, parent: Emulator | None, say: Callable[[str], None]
) -> Emulator:
    config, sources = plan.config, [reader.source for reader in data.readers]
    blueprint = Blueprint.model_validate(
        {
            "model": config.model,
            "history": config.history,
            "horizon": config.horizon,
            "scored_from": config.scored_from,
            "sources": [_known(source, config.keep_promises) for source in sources],
            "trained_on": [source.name for source in sources],
        }
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        if parent is None:
            return Emulator(blueprint)
        return adapt(parent, blueprint, config.as_source, say)


def _known(source: Source, keep_promises: bool) -> KnownSource:
    known = KnownSource.of(source.description, source.statistics, source.mask)
    promises = Promises.of(source.description, source.statistics) if keep_promises else Promises()
    return known.replace(promises=promises)


def prepare(plan: Plan, data: RunData, emulator: Emulator) -> None:
    """Write all that workers expect to find: coarsened levels, and a checkpoint to go on from."""
    for stage in plan.config.stages:
        data.feeds(stage, emulator.model.resolutions)
    checkpoints = Checkpoints(Location.of(plan.folder))
    checkpoints.save(
        Checkpoint(Position(), emulator.blueprint, emulator.model.state_dict(), {}, {})
    )
    checkpoints.wait()


def prepared_plan(config: TrainConfig, datasets: Sequence[Dataset], folder: Location) -> Plan:
    """A run from scratch in `folder`, ready to train, that MLflow knows nothing of."""
    outlines = [Outline.of(source) for dataset in datasets for source in dataset.manifest.sources]
    plan = Plan.of(fit(config, outlines), datasets, folder)
    data = RunData(plan)
    prepare(plan, data, initial_emulator(plan, data, None, print))
    return plan
