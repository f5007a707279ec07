"""From a config's name and what the user typed after it to its settings."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from pdeloom.base.documents import read_document, set_key
from pdeloom.base.errors import UsageError
from pdeloom.base.keywords import IMPORT
from pdeloom.base.source_code import REFERENCE, reference_to
from pdeloom.data import version_1
from pdeloom.models.registry import ARCHITECTURES, built_in
from pdeloom.training.config import TrainConfig
from pdeloom.training.plan import UserOverrides

_SECTIONS = {"model", "optimizer"}


def read_config(reference: str, typed: UserOverrides) -> TrainConfig:
    return TrainConfig.parse(read_settings(reference, typed), reference)


def read_settings(reference: str, typed: UserOverrides) -> dict[str, Any]:
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", Path(reference).stem).strip("-_.") or "emulator"
    document, assignments = read_document(reference, "config"), typed.assignments
    if isinstance(model := document.get("model"), dict):
        model = version_1.architecture(model)
        document["model"] = (
            {} if _is_other_model(model, dict(assignments).get("model.type")) else model
        )
    if "steps" in dict(assignments):
        document.pop("seconds", None)
    _drop_overruled(document, dict(assignments))
    for key, value in assignments:
        assign(document, key, value)
    return {"name": name} | document | typed.flags


def assign(document: dict[str, Any], key: str, value: Any) -> None:
    """A rollout that is asked for is refused if it is too long, whatever the preset allows."""
    set_key(document, key, value)
    *stage, setting = key.split(".")
    if stage[:1] == ["stages"] and setting == "rollout":
        set_key(document, ".".join([*stage, "shorten"]), False)


def with_references(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from Python, with each class and function replaced by its `module:name`."""
    names: dict[int, str] = {}

    def named(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, Mapping):
            return {key: named(item, (*path, *str(key).split("."))) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [named(item, path) for item in value]
        if not callable(value):
            return value
        if isinstance(value, nn.Module) and "model" in path:
            raise UsageError(
                f"{'.'.join(path)} is a {type(value).__name__} that is already built, and each "
                "worker must build its own. Pass the class, as in "
                'model={"type": Class, "width": 32}.'
            )
        if id(value) not in names:
            names[id(value)] = reference_to(value, names.values())
        reference = names[id(value)]
        if path[-1] in _SECTIONS:
            return {"type": reference}
        is_argument = _SECTIONS & {*path} and not {"type", "function"} & {*path}
        return {IMPORT: reference} if is_argument else reference

    return named(settings, ())


def _drop_overruled(document: dict[str, Any], typed: dict[str, Any]) -> None:
    """Remove those of a config's own settings that would defeat what the user typed."""
    stages = document.get("stages")
    stages = [one for one in stages if isinstance(one, dict)] if isinstance(stages, list) else []
    for section in (document, *stages):
        if "loss" in typed:
            section.pop("loss", None)
        if typed.get("schedule.shape") == "constant":
            section.pop("schedule", None)
    optimizer, asked = document.get("optimizer"), typed.get("optimizer.type")
    if isinstance(optimizer, dict) and asked is not None:
        types = {str(asked), str(optimizer.get("type"))}
        if len(types) > 1 and any(map(REFERENCE.fullmatch, types)):
            document["optimizer"] = {k: v for k, v in optimizer.items() if k in ("lr", "clip")}


def _is_other_model(model: dict[str, Any], asked: Any) -> bool:
    """Whether `model.type=...` asks for a model that a config's own settings are not meant for."""
    if asked is None or asked == model.get("type"):
        return False
    return str(asked) not in ARCHITECTURES or not model.keys() <= {*built_in(asked).model_fields}
