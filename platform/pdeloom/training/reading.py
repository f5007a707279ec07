"""From a config's name and what the user typed after it to its settings."""

import re
from pathlib import Path
from typing import Any

from pdeloom.base.documents import read_document, set_key
from pdeloom.data import version_1
from pdeloom.models.registry import ARCHITECTURES, built_in
from pdeloom.training.config import TrainConfig
from pdeloom.training.plan import Typed


def read_config(reference: str, typed: Typed) -> TrainConfig:
    return TrainConfig.parse(read_settings(reference, typed), reference)


def read_settings(reference: str, typed: Typed) -> dict[str, Any]:
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", Path(reference).stem).strip("-_.") or "emulator"
    document, assignments = read_document(reference, "config"), typed.assignments
    if isinstance(model := document.get("model"), dict):
        model = version_1.architecture(model)
        document["model"] = {} if _outgrown(model, dict(assignments).get("model.type")) else model
    if "steps" in dict(assignments):
        document.pop("seconds", None)
    for key, value in assignments:
        assign(document, key, value)
    return {"name": name} | document | typed.flags


def assign(document: dict[str, Any], key: str, value: Any) -> None:
    """A rollout that is asked for is refused if it is too long, whatever the preset allows."""
    set_key(document, key, value)
    *stage, setting = key.split(".")
    if stage[:1] == ["stages"] and setting == "rollout":
        set_key(document, ".".join([*stage, "shorten"]), False)


def _outgrown(model: dict[str, Any], asked: Any) -> bool:
    """Whether `model.type=...` asks for a model that a config's own settings are not meant for."""
    if asked is None or asked == model.get("type"):
        return False
    return str(asked) not in ARCHITECTURES or not model.keys() <= {*built_in(asked).model_fields}
