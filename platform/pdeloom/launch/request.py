"""From what the user typed to a config that fits its data, before anything is started."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pdeloom.base.documents import apply_overrides, read_document
from pdeloom.base.errors import UsageError
from pdeloom.base.home import storage_root
from pdeloom.base.progress import console
from pdeloom.base.storage import Location
from pdeloom.data.dataset import open_dataset
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.transfer import lent_fields
from pdeloom.loading import load, pinned
from pdeloom.models.layers.tables import FieldTable
from pdeloom.models.registry import ARCHITECTURES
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

    @property
    def places(self) -> list[Location]:
        """What every worker must reach."""
        return [self.storage, *(entry.location for entry in self.data)]


def read_settings(reference: str, typed: Typed) -> dict[str, Any]:
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", Path(reference).stem).strip("-_.") or "emulator"
    # A rollout that the user has typed is refused if it is too long, whatever the preset allows.
    asked = filter(None, (re.match(r"stages\.\d+\.(?=rollout=)", o) for o in typed.overrides))
    overrides = [*typed.overrides, *(f"{stage[0]}shorten=false" for stage in asked)]
    document = read_document(reference, "config")
    if _outgrown(document.get("model"), overrides):
        document["model"] = {}
    apply_overrides(document, overrides)
    return {"name": name} | document | typed.flags


def _outgrown(model: Any, overrides: Sequence[str]) -> bool:
    """Whether `model.type=...` asks for a model that a config's own settings are not meant for."""
    asked: dict[str, Any] = {}
    apply_overrides(asked, [o for o in overrides if o.partition("=")[0].strip() == "model.type"])
    if not asked or not isinstance(model, dict) or asked["model"]["type"] == model.get("type"):
        return False
    kind = ARCHITECTURES.get(str(asked["model"]["type"]))
    return kind is None or not model.keys() <= kind.model_fields.keys()


def read_config(reference: str, typed: Typed) -> TrainConfig:
    return TrainConfig.parse(read_settings(reference, typed), reference)


def make_request(reference: str, typed: Typed, allow_import: Iterable[str] = ()) -> Request:
    return request_for(read_config(reference, typed), typed, allow_import)


def request_for(config: TrainConfig, typed: Typed, allow_import: Iterable[str] = ()) -> Request:
    storage = Location.of(storage_root())
    storage.check_reachable()
    data = [DataEntry.of(reference, storage) for reference in config.data]
    config = config.replace(data=[entry.reference for entry in data])
    outlines = [outline for entry in data for outline in entry.outlines]
    if not config.init_from:
        return Request(fit(config, outlines), data, None, storage, typed)
    # An alias may move before the run is resumed or repeated.
    origin = pinned(config.init_from)
    # A config that names a class allows it.
    parent = load(origin, allow_import=[*allow_import, *config.model.imports])
    chosen = [outline for outline in outlines if config.weight(outline.description.name)]
    config = fit(_inherit(config.replace(init_from=origin), parent, chosen, typed), outlines)
    _check_new_fields_train(config, parent, chosen)
    typed = typed.replace(flags=typed.flags | {"init_from": origin})
    return Request(config, data, parent, storage, typed)


def check_splits(request: Request, splits: Iterable[str]) -> None:
    """Refuse data in which no source that the run trains on has one of these splits."""
    found = set()
    for entry in request.data:
        if entry.recipe:
            sizes = {name: source.sizes for name, source in entry.recipe.sources.items()}
            held = {name: [split for split, n in size.items() if n] for name, size in sizes.items()}
        else:
            sources = open_dataset(entry.location).manifest.sources
            held = {s.name: [split for split, spans in s.splits.items() if spans] for s in sources}
        found |= {s for name in held if request.config.weight(name) for s in held[name]}
    for split in splits:
        if split not in found:
            reason = ", and nothing may be chosen on test data" if split == "validation" else ""
            raise UsageError(
                f"The data have no {split} split{reason}. Generate or import them again with one."
            )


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
