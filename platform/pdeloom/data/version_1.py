"""Migrations from version 1 of the stored formats. No other module handles that version.

Each function takes a file's content, and returns content of a later version unchanged.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import digest_of
from pdeloom.fields.description import Description

Content = dict[str, Any]

_OF_THE_LATTICE = ("frames", "tokens", "width", "depth", "mlp_ratio", "pointwise_width")
# A stored section lists every setting, which distinguishes it from a user's config.
_OF_A_STORED_LNO = {*_OF_THE_LATTICE, "lattice", "heads", "source_embedding", "latent_rollout"}
# The recipes of the LNOP paper's data, whose protocol scores from frame 10.
_PAPERS_RECIPES = ("lnop-mix-", "ns-1e-")
# Phrases in an import's notes that show which values were defaults, not read from the file.
_UNSTATED = {"dt": "holds no times", "domain": "[0, 1] is stored"}


def manifest(content: Content, file: object) -> Content:
    if content["version"] != 1:
        return content
    with reading(file):
        hashed = deepcopy(content)
        for source in hashed["sources"]:
            del source["statistics"], source["origin"]
            for shard in source["shards"]:
                del shard["path"]
        sources = [_source(source) for source in content["sources"]]
    return content | {"version": 2, "sources": sources, "stored_digest": digest_of(hashed)}


def model_config(content: Content, file: object) -> Content:
    if content["version"] != 1:
        return content
    with reading(file):
        sources = [known | {"scales": list(_scales(known))} for known in content["sources"]]
        upgraded = {"version": 2, "sources": sources, "scored_from": content["history"]}
        return content | upgraded | {"model": _trained(content["model"])}


def position(marker: Content) -> Content:
    stored = marker["position"]
    if marker["version"] != 1:
        return stored
    # The best score was a relative L2, so the loop scores the best weights again.
    counted = stored.get("seconds") is not None
    return stored | {"best_score": None} | ({} if counted else {"seconds": 0, "timed": False})


def plan(content: Content) -> Content:
    if "version" in content:
        return content
    config = content["config"]
    upgraded = {"model": _trained(config["model"]), "scored_from": config["history"]}
    upgraded |= {"keep_promises": False, "free_steps": 0, "relative_noise": 0, "consistency": 0}
    upgraded["wait_for_workers"] = config.get("wait_for_workers") or "auto"
    return content | {"config": config | upgraded}


def architecture(settings: Content) -> Content:
    """The `model` section of a stored config, where the lattice was a setting of LNO."""
    if settings.get("type") != "lno" or not settings.keys() >= _OF_A_STORED_LNO:
        return settings
    if settings["lattice"]:
        return {"type": "lattice", "saturation": None, "own_ends": False} | {
            key: settings[key] for key in _OF_THE_LATTICE
        }
    return {key: value for key, value in settings.items() if key not in ("lattice", "frames")}


def _trained(settings: Content) -> Content:
    if settings["type"] == "fno":
        return settings | {"padding": 0}
    if settings["type"] == "munet":
        return settings | {"positions": False}
    if settings["type"] == "hre":
        # Its decoder was trained to correct this particular interpolation.
        return settings | {"decodes_from": "centres", "positions": False}
    return architecture(settings)


def _source(source: Content) -> Content:
    origin, description = source["origin"], dict(source["description"])
    recipe = origin.get("recipe", {})
    is_papers = origin.get("format") == "FNO" and len(description["grid"]["shape"]) == 2
    if is_papers or recipe.get("name", "").startswith(_PAPERS_RECIPES):
        description["scored_from"] = 10
    notes = " ".join(origin.get("notes", ()))
    description["unstated"] = [key for key, words in _UNSTATED.items() if words in notes]
    if settings := recipe.get("sources", {}).get(description["name"]):
        # Imported here because it brings torch, which an imported dataset does not need.
        from pdeloom.data.recipe import SourceRecipe

        made = SourceRecipe.parse({**settings, "name": description["name"]}, "The manifest")
        description["symmetries"] = made.symmetries()
    return source | {"description": description}


def _scales(known: Content) -> Iterator[float]:
    """Version 1 treated a standard deviation below 1e-6 of the mean as zero."""
    source, statistics = Description.model_validate(known["description"]), known["statistics"]
    for index, field in enumerate(source.fields):
        members = source.components(field.vector) if field.vector else [index]
        spread = math.sqrt(sum(statistics["std"][m] ** 2 for m in members) / len(members))
        size = max(abs(statistics["mean"][m]) for m in members)
        yield spread if spread > 1e-6 * size else size or 1.0


@contextmanager
def reading(file: object) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{file} is damaged ({error!r:.200}). Restore it from a copy.") from None
