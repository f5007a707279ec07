"""The arrays of a series, written to a scratch folder one time after another."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

# Whether an array lies on the points or on the cells, and its name.
Key = tuple[str, str]
# The array that marks the cells on a patch of the boundary has this before the patch's name.
PATCH = "patch_"


@dataclass
class Stored:
    """One array [time, point, component]. At the times that lack it, it is NaN."""

    name: str
    on: str
    file: str
    shape: tuple[int, int, int]
    dtype: str
    # The file's names for its components, if it has any.
    components: list[str]
    units: str
    # It numbers the points or cells, and says nothing of the physics.
    is_numbering: bool
    # Its value, if at first that is the same everywhere.
    uniform_value: list[float] | None
    changes: bool
    # The frames that lack it.
    lacking: list[int] = field(default_factory=list)


@dataclass
class Series:
    """All that a reader has found. It travels as JSON from the worker."""

    format: str
    # Empty if the files hold none.
    times: list[float] = field(default_factory=list)
    arrays: list[Stored] = field(default_factory=list)
    # The file of the mesh's parts. Series on one mesh share it.
    mesh: str | None = None
    # Of a grid instead: the coordinates of its points and of its cells, by the file's axes.
    coordinates: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    # The solver's settings: numbers, and those that are text.
    coefficients: dict[str, float] = field(default_factory=dict)
    text_settings: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, content: dict[str, Any]) -> "Series":
        return replace(cls(**content), arrays=[Stored(**one) for one in content["arrays"]])


class ScratchArrays:
    def __init__(self, folder: Path, frames: int) -> None:
        self._folder, self._frames = folder, frames
        self._found: dict[Key, tuple[Stored, np.ndarray, set[int]]] = {}

    def add(
        self, step: int, key: Key, values: np.ndarray, components: list[str], units: str = ""
    ) -> None:
        """`values` are [point, component]."""
        if key not in self._found:
            stored = self._new_array(key, values, components, units)
            self._found[key] = stored, values.copy(), set()
        stored, first, steps = self._found[key]
        if values.shape == first.shape:
            stored.changes = stored.changes or not np.array_equal(values, first, equal_nan=True)
            steps.add(step)
            _write(stored, step, values)

    def finished(self) -> list[Stored]:
        for stored, first, steps in self._found.values():
            # What is written once, at the start, holds throughout.
            is_static = steps == {0} and self._frames > 2
            for step in sorted(set(range(self._frames)) - steps):
                _write(stored, step, first if is_static else np.full(first.shape, np.nan))
                stored.lacking += [step] * (not is_static)
        return [stored for stored, _, _ in self._found.values()]

    def _new_array(self, key: Key, values: np.ndarray, components: list[str], units: str) -> Stored:
        (on, name), is_whole = key, values.dtype.kind != "f"
        (file := self._folder / str(len(self._found))).touch()
        return Stored(
            name,
            on,
            str(file),
            (self._frames, len(values), values.shape[1]),
            (np.dtype(float) if is_whole else values.dtype).str,
            components,
            units,
            name.startswith("vtk") or (is_whole and len(np.unique(values)) == values.size),
            values[0].astype(float).tolist() if (values == values[0]).all() else None,
            # Of a single frame, only the type can tell a marker from a field.
            changes=self._frames == 1 and not is_whole,
        )


def _write(stored: Stored, step: int, values: np.ndarray) -> None:
    content = np.ascontiguousarray(values, stored.dtype)
    with Path(stored.file).open("r+b") as file:
        file.seek(step * content.nbytes)
        file.write(content.data)
