"""Snapshots as tables: a row for each point, in a file for each time or with a column of times."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.importers.containers.delimited import numbers_of, read_table
from pdeloom.importers.snapshots.point_order import grid_of, order_like
from pdeloom.importers.snapshots.scratch import ScratchArrays, Series

_WITH_UNITS = re.compile(r"(.+?)\s*[\[(]\s*(.*?)\s*[\])]")
# ParaView writes Points:0, and Fluent x-coordinate.
_AXIS = re.compile(r"(?i)([xyz])(?:[-_ ]?coord(?:inate)?)?|points[:_ ]([012])")
# A capital T is a temperature.
_TIME = re.compile(r"t|(?i:time)")
_NUMERIC = r"\W?\W?\d"
_COMPONENT = re.compile(r"(.+):(\d)")


def has_coordinates(file: Location) -> bool:
    """Whether a table may hold snapshots, unlike one of parameters or of residuals."""
    with suppress(UsageError):
        return any(_AXIS.fullmatch(_name_and_units(name)[0]) for name in read_table(file))
    # What is wrong with it is said when it is read.
    return bool(re.search(r"\d", file.name))


def is_one_snapshot(file: Location) -> bool:
    return len(list(islice(_frames_of(file, []), 2))) == 1


def csv_series(files: list[Location], folder: Path, as_mesh: bool) -> Series:
    series = Series("CSV")
    # A lone file may hold all times.
    firsts = list(_frames_of(files[0], series.notes))
    arrays = ScratchArrays(folder, len(firsts) + len(files) - 1)
    for step, (file, time, points, columns) in enumerate(chain(firsts, map(_only, files[1:]))):
        if not step:
            places = points[_arrange(points, series, folder, as_mesh)]
        if (order := order_like(places, points)) is None:
            raise UsageError(
                f"the {len(points)} points of frame {step} ({file.name}) are not the "
                f"{len(places)} of the first, or some are listed twice. Save each point once, "
                "and the same ones at every time."
            )
        series.times += [] if time is None else [time]
        for (name, units), values in columns.items():
            arrays.add(step, ("point", name), values[order], [], units)
    series.times = series.times if len(series.times) == step + 1 else []
    series.arrays = arrays.finished()
    return series


# Its file, its time, its points, and its other columns by name and units.
Frame = tuple[Location, float | None, np.ndarray, dict[tuple[str, str], np.ndarray]]


def _frames_of(file: Location, notes: list[str]) -> Iterator[Frame]:
    try:
        axes, times, columns = _columns(read_table(file), notes)
    except UsageError as error:
        raise UsageError(f"in {file.name}, {error}") from None
    for time in [None] if times is None else np.unique(times).tolist():
        rows = slice(None) if time is None else times == time
        yield file, time, axes[rows], {key: values[rows] for key, values in columns.items()}


def _only(file: Location) -> Frame:
    first, *others = _frames_of(file, [])
    if others:
        raise UsageError(f"{file.name} holds several times, unlike the first file. Check it.")
    return first


def _columns(
    table: pd.DataFrame, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None, dict[tuple[str, str], np.ndarray]]:
    axes, times, parts = {}, None, defaultdict(list)
    for label, column in table.items():
        name, units = _name_and_units(label)
        if not (column.notna() if column.dtype == float else column.str.match(_NUMERIC)).any():
            notes.append(f"Left out: the column '{label}', which holds no numbers.")
            continue
        values = numbers_of(column)
        if (axis := _AXIS.fullmatch(name)) or _TIME.fullmatch(name):
            if (empty := column.isna()).any():
                raise UsageError(f"line {empty.idxmax()} has no {name}. Fill it in, or remove it.")
            if axis:
                axes[axis[1].lower() if axis[1] else "xyz"[int(axis[2])]] = values
            else:
                times = values
        else:
            vector = _COMPONENT.fullmatch(name)
            parts[vector[1] if vector else name, units].append(values)
    if not axes:
        raise UsageError(
            f"none of the columns {', '.join(table.columns)} is a coordinate. Name those x, y, z."
        )
    points = np.stack([axes.get(axis, np.zeros(len(table))) for axis in "xyz"], 1)
    return points, times, {key: _as_written(np.stack(one, 1)) for key, one in parts.items()}


def _as_written(values: np.ndarray) -> np.ndarray:
    """A column that counts the rows is whole numbers, and so is known as numbering."""
    counts = values.shape[1] == 1 and (np.diff(values[:, 0]) == 1).all() and values[0, 0] in (0, 1)
    return values.astype(int) if counts else values


def _name_and_units(label: str) -> tuple[str, str]:
    found = _WITH_UNITS.fullmatch(label)
    return (found[1], found[2]) if found else (label, "")


def _arrange(points: np.ndarray, series: Series, folder: Path, as_mesh: bool) -> np.ndarray:
    """Makes the series a grid or a set of points, and returns the order of its points."""
    if not as_mesh and (grid := grid_of(points)):
        series.coordinates = {"point": {axis: line.tolist() for axis, line in grid[0].items()}}
        return grid[1].ravel()
    if len(np.unique(points, axis=0)) < len(points) / 1.5:
        raise UsageError("it lists its points several times. Name the column of times `time`.")
    series.mesh = str(folder / "mesh.npz")
    np.savez(series.mesh, nodes=points)
    return np.arange(len(points))
