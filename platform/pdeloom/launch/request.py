"""From what the user typed to a config that fits its data, before anything is started."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdeloom.base.documents import apply_overrides, read_document
from pdeloom.base.errors import UsageError
from pdeloom.base.home import storage_root
from pdeloom.base.progress import console
from pdeloom.base.storage import Location
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.transfer import lent_fields
from pdeloom.loading import load, pinned
from pdeloom.models.layers.tables import FieldTable
from pdeloom.training.config import TrainConfig
from pdeloom.training.fitting import Outline, fit, trainable_parts
from pdeloom.training.plan import Typed
from pdeloom.training.sources import DataEntry


@dataclass(frozen=True)
class Request:
    config: TrainConfig
    data: list[DataEntry]
    parent: Emulator | None
    storage: Location
    typed: Typed


def read_settings(reference: str, typed: Typed) -> dict[str, Any]:
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", Path(reference).stem).strip("-_.") or "emulator"
    # A rollout that the user has typed is refused if it is too long, whatever the preset allows.
    asked = filter(None, (re.match(r"stages\.\d+\.(?=rollout=)", o) for o in typed.overrides))
    overrides = [*typed.overrides, *(f"{stage[0]}shorten=false" for stage in asked)]
    return {"name": name} | read_document(reference, "config", overrides) | typed.flags


def read_config(reference: str, typed: Typed) -> TrainConfig:
    return TrainConfig.parse(read_settings(reference, typed), reference)


def make_request(reference: str, typed: Typed) -> Request:
    return request_for(read_config(reference, typed), typed)


def request_for(config: TrainConfig, typed: Typed) -> Request:
    storage = Location.of(storage_root())
    storage.check_reachable()
    data = [DataEntry.of(reference, storage) for reference in config.data]
    config = config.replace(data=[entry.reference for entry in data])
    outlines = [outline for entry in data for outline in entry.outlines]
    if not config.init_from:
        return Request(fit(config, outlines), data, None, storage, typed)
    # An alias may move before the run is resumed or repeated.
    origin = pinned(config.init_from)
    parent = load(origin)
    chosen = [outline for outline in outlines if config.weights.get(outline.description.name, 1)]
    config = fit(_inherit(config.replace(init_from=origin), parent, chosen, typed), outlines)
    _check_new_fields_train(config, parent, chosen)
    typed = typed.replace(flags=typed.flags | {"init_from": origin})
    return Request(config, data, parent, storage, typed)


def _inherit(
    config: TrainConfig, parent: Emulator, outlines: Sequence[Outline], typed: Typed
) -> TrainConfig:
    """Fine-tuning keeps the parent's architecture, and its history if the data are long enough."""
    architecture = parent.blueprint.model
    settings = architecture.model_dump(mode="json")
    for override in typed.overrides:
        if override.partition("=")[0].partition(".")[0].strip() == "model":
            asked = {"model": architecture.model_dump(mode="json")}
            apply_overrides(asked, [override])
            if not isinstance(asked["model"], dict) or settings | asked["model"] != settings:
                raise UsageError(
                    f"{override} would change the architecture, and fine-tuning keeps the "
                    "parent's. Leave it out, or leave out --init-from to train from scratch."
                )
    written = config.model.model_dump(mode="json", exclude_unset=True)
    unused = [key for key in written if key != "type" and written[key] != settings.get(key)]
    if unused:
        console.print(f"The architecture is the parent's, not the config's ({', '.join(unused)}).")
    frames = min((outline.frames for outline in outlines), default=0)
    keeps_history = config.history == "auto" and parent.history < frames
    history = parent.history if keeps_history else config.history
    return config.replace(model=architecture, history=history)


def _check_new_fields_train(
    config: TrainConfig, parent: Emulator, outlines: Sequence[Outline]
) -> None:
    trained = {part for stage in config.stages for part in trainable_parts(stage, parent.model)}
    frozen = [
        name
        for name, part in parent.model.named_children()
        if name not in trained and any(isinstance(module, FieldTable) for module in part.modules())
    ]
    for source in (outline.description for outline in outlines):
        if None in lent_fields(parent, source, config.as_source) and frozen:
            raise UsageError(
                f"'{source.name}' has fields that the parent does not know, and their weights "
                f"would stay random in the frozen {' and '.join(frozen)}. Train those parts too, "
                "or borrow a known source's weights with --as-source."
            )
