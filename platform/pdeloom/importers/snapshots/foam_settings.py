"""The physical settings of an OpenFOAM case by name. Those that differ become parameters."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pdeloom.importers.snapshots.foam_files import (
    Dictionary,
    DictionaryFile,
    Values,
    class_of,
    files_in,
)
from pdeloom.importers.snapshots.scratch import Series

# The rest of system/ says how to solve and when to write, which changes no physics.
_SOURCES = ("fvOptions", "fvModels", "fvConstraints")
# On these patches, `value` is what the solver computes.
_COMPUTED = re.compile(r"calculated|processor.*|cyclic.*|.*WallFunction")
# Beyond these, an entry or a file is a table of data.
_MAX_PER_ENTRY, _MAX_PER_FILE = 32, 256

# The words of a setting's name, its file, and its value.
Setting = tuple[tuple[str, ...], str, list[Any]]


def add_settings(
    series: Series, case: Path, starts: list[Path], regions: list[str], taken: Collection[str]
) -> None:
    """`starts` are the folders of the first time, and `taken` the names of the fields."""
    found: list[Setting] = []
    for region in regions:
        own = list(_of_boundaries(case, [start / region for start in starts]))
        sources = (file for file in files_in(case / "system" / region) if file.name in _SOURCES)
        for file in (*files_in(case / "constant" / region), *sources):
            if not class_of(file).startswith(("dictionary", "uniformDimensioned")):
                continue
            if (
                len(listed := [*_of_dictionary(DictionaryFile(file, case), file.name)])
                > _MAX_PER_FILE
            ):
                series.notes.append(f"Left out: {file.name}, as a table of {len(listed)} settings.")
            else:
                own += listed
        found += [((region, *path) if region else path, file, value) for path, file, value in own]
    uses = Counter([*taken, *("_".join(path) for path, _, _ in found)])
    for path, file_name, value in found:
        name = "_".join(path if uses["_".join(path)] == 1 else (file_name, *path))
        numbers = [word for word in value if isinstance(word, float)]
        # Numbers within code are not the value that it would compute.
        if len(numbers) > _MAX_PER_ENTRY or any(str(word).startswith("#") for word in value):
            numbers = []
        if not numbers:
            series.text_settings[name] = " ".join(map(str, value))
        endings = {1: [""], 3: ["_x", "_y", "_z"]}.get(len(numbers))
        for place, number in enumerate(numbers):
            series.coefficients[name + (endings[place] if endings else f"_{place}")] = number


def _of_dictionary(file: DictionaryFile, name: str) -> Iterator[Setting]:
    for path, value in _leaves(file.entries):
        if path[0] not in ("FoamFile", "dimensions") and all(
            value is not v for v in file.macro_sources
        ):
            # A file such as `g` holds one quantity.
            yield (name,) if path == ("value",) else path, name, value


def _of_boundaries(case: Path, starts: list[Path]) -> Iterator[Setting]:
    """As in `inlet_U` and `outlet_p_p0`. Values that vary over a patch give their mean."""
    found: dict[tuple[str, ...], list[list[Any]]] = {}
    for file in (file for start in starts for file in files_in(start)):
        if not class_of(file).startswith("vol"):
            continue
        for patch, entries in DictionaryFile(file, case).entries.get("boundaryField", {}).items():
            if not isinstance(entries, dict) or _COMPUTED.fullmatch(_type_of(entries)):
                continue
            given = {path: value for path, value in _leaves(entries) if path != ("value",)}
            # Beside other numbers, `value` is only a first guess.
            if "value" in entries and not any(map(_has_numbers, given.values())):
                given[()] = entries["value"]
            stem = re.sub(r"\W+", "_", patch).strip("_") or "patches"
            for path, value in given.items():
                found.setdefault((stem, file.name, *path), []).append(value)
    for path, values in found.items():
        # Each rank has its part of a patch, which may be empty.
        lists = [word.array for value in values for word in value if isinstance(word, Values)]
        stated = [value for value in values if "nonuniform" not in value]
        if any(map(len, lists)):
            yield path, "0", [float(f"{mean:.12g}") for mean in np.concatenate(lists).mean(0)]
        elif stated:
            yield path, "0", stated[0]


def _leaves(entries: Dictionary, path: tuple[str, ...] = ()) -> Iterator[tuple[Any, list[Any]]]:
    for key, value in entries.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _has_numbers(value: list[Any]) -> bool:
    return any(isinstance(word, float | Values) for word in value)


def _type_of(entries: Dictionary) -> str:
    return " ".join(map(str, entries.get("type", ())))
