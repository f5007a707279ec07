"""The physical settings of an OpenFOAM case by name. Those that differ become parameters."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pdeloom.importers.snapshots.foam_files import Dictionary, DictionaryFile, Values, content_of
from pdeloom.importers.snapshots.scratch import Series

# The rest of system/ says how to solve and when to write, which changes no physics.
_SOURCES = ("fvOptions", "fvModels", "fvConstraints")
_BACKUP = re.compile(r"\..*|.*(~|\.(orig|org|bak|old|template|m4))")
# On these patches, `value` is what the solver computes.
_COMPUTED = re.compile(r"calculated|processor.*|cyclic.*|.*WallFunction")
# Beyond these, an entry or a file is a table of data.
_MAX_PER_ENTRY, _MAX_PER_FILE = 32, 256

# The words of a setting's name, its file, and its value.
Setting = tuple[tuple[str, ...], str, list[Any]]


def add_settings(series: Series, case: Path, starts: list[Path], taken: Collection[str]) -> None:
    """`starts` are the folders of the first time, and `taken` the names of the fields."""
    found = list(_of_boundaries(case, starts))
    for file in (*_files_in(case / "constant"), *_files_in(case / "system")):
        is_physical = file.parent.name == "constant" or file.name in _SOURCES
        if is_physical and _class_of(file).startswith(("dictionary", "uniformDimensioned")):
            own = list(_of_dictionary(DictionaryFile(file, case), file.name))
            if len(own) <= _MAX_PER_FILE:
                found += own
            else:
                series.notes.append(
                    f"Left out: the {len(own)} settings of {file.name}, as a table."
                )
    uses = Counter([*taken, *("_".join(path) for path, _, _ in found)])
    for path, file_name, value in found:
        name = "_".join(path if uses["_".join(path)] == 1 else (file_name, *path))
        numbers = [word for word in value if isinstance(word, float)]
        # Numbers within code are not the value that it would compute.
        if len(numbers) > _MAX_PER_ENTRY or any(str(word).startswith("#") for word in value):
            numbers = []
        if not numbers:
            series.words[name] = " ".join(map(str, value))
        endings = {1: [""], 3: ["_x", "_y", "_z"]}.get(len(numbers))
        for place, number in enumerate(numbers):
            series.coefficients[name + (endings[place] if endings else f"_{place}")] = number


def _of_dictionary(file: DictionaryFile, name: str) -> Iterator[Setting]:
    for path, value in _leaves(file.entries):
        if path[0] not in ("FoamFile", "dimensions") and all(
            value is not v for v in file.passed_on
        ):
            # A file such as `g` holds one quantity.
            yield (name,) if path == ("value",) else path, name, value


def _of_boundaries(case: Path, starts: list[Path]) -> Iterator[Setting]:
    """As in `inlet_U` and `outlet_p_p0`. Values that vary over a patch give their mean."""
    found: dict[tuple[str, ...], list[list[Any]]] = {}
    for file in (file for start in starts for file in _files_in(start)):
        if not _class_of(file).startswith("vol"):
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


def _files_in(folder: Path) -> list[Path]:
    names = {file.name.removesuffix(".gz") for file in folder.glob("*") if file.is_file()}
    return [folder / name for name in sorted(names) if not _BACKUP.fullmatch(name)]


def _class_of(file: Path) -> str:
    found = re.search(rb"FoamFile\s*\{[^}]*?\bclass\s+(\w+)", content_of(file, 8192))
    return found[1].decode() if found else ""
