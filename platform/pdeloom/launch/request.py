"""From what the user typed to a config that fits its data, before anything is started."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pdeloom.base.documents import read_document
from pdeloom.base.home import storage_root
from pdeloom.base.storage import Location
from pdeloom.emulator.emulator import Emulator
from pdeloom.loading import load
from pdeloom.training.config import TrainConfig
from pdeloom.training.fitting import fit
from pdeloom.training.plan import Typed
from pdeloom.training.sources import DataEntry


@dataclass(frozen=True)
class Request:
    config: TrainConfig
    data: list[DataEntry]
    parent: Emulator | None
    storage: Location
    typed: Typed


def read_config(reference: str, typed: Typed) -> TrainConfig:
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", Path(reference).stem).strip("-_.") or "emulator"
    document = {"name": name} | read_document(reference, "config", typed.overrides) | typed.flags
    return TrainConfig.parse(document, reference)


def make_request(reference: str, typed: Typed) -> Request:
    config = read_config(reference, typed)
    storage = Location.of(storage_root())
    storage.check_reachable()
    data = [DataEntry.of(reference, storage) for reference in config.data]
    parent = load(config.init_from) if config.init_from else None
    config = config.replace(data=[entry.reference for entry in data])
    if parent is not None:
        config = _inherit(config, parent, data)
    outlines = [outline for entry in data for outline in entry.outlines]
    return Request(fit(config, outlines), data, parent, storage, typed)


def _inherit(config: TrainConfig, parent: Emulator, data: Sequence[DataEntry]) -> TrainConfig:
    """Fine-tuning keeps the parent's architecture, and its history if the data are long enough."""
    frames = min(outline.frames for entry in data for outline in entry.outlines)
    keeps_history = config.history == "auto" and parent.history < frames
    history = parent.history if keeps_history else config.history
    return config.replace(model=parent.blueprint.model, history=history)
