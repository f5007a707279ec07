"""Upgrading what version 2 of the stored formats wrote. Nothing else knows that it existed.

Each function takes a file's content, and returns that of any later version as it is.
"""

import re
from typing import TypeVar

from pdeloom.data.version_1 import Content, reading
from pdeloom.fields.description import Description

T = TypeVar("T")

# By the type of the innermost model: a pattern in the names of its weights, and its replacement.
_RENAMED = {
    "dilresnet": (r"\bnetwork\.blocks\.", "network."),
    "in_context": (r"\b(propagator\.(?:before|after|blocks\.\d+))\.(up|down)\.", r"\1.mlp.\2."),
}


def manifest(content: Content, file: object) -> Content:
    if content["version"] != 2:
        return content
    with reading(file):
        return content | {"version": 3, "sources": [_source(one) for one in content["sources"]]}


def model_config(content: Content, file: object) -> Content:
    """A stored model keeps its constraints, with no condition on them."""
    if content["version"] != 2:
        return content
    with reading(file):
        sources = [
            {"constraints" if key == "promises" else key: value for key, value in known.items()}
            for known in content["sources"]
        ]
    return content | {"version": 3, "sources": sources}


def weights(tensors: dict[str, T], model: Content) -> dict[str, T]:
    """Weights, or their optimiser's state, under today's names. `model` has their settings."""
    for key in ("processor", "correction"):
        if isinstance(model.get(key), dict) and ":" not in model["type"]:
            return weights(tensors, model[key])
    if model["type"] not in _RENAMED:
        return tensors
    return {re.sub(*_RENAMED[model["type"]], name): value for name, value in tensors.items()}


def _source(source: Content) -> Content:
    description = Description.parse(source["description"], "The manifest").with_latitude()
    if (options := source.get("origin", {}).get("options")) is not None:
        fields = [
            field.replace(
                inferred=[
                    key
                    for key, has in (("conserved", field.conserved), ("bounds", bounded))
                    if has and field.name not in options.get(key, ())
                ]
            )
            for field in description.fields
            for bounded in [field.bounds != (None, None)]
        ]
        description = description.replace(fields=fields)
    return source | {"description": description}
