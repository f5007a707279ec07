"""Writing a forecast frame by frame. The file appears only once it is whole."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, product
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.fields.description import POSITIONS, Description, FileAxis
from pdeloom.importers.dates import clock_of, on_clock, units_of
from pdeloom.prediction.forecast import Forecast
from pdeloom.prediction.import_replay import PREDICTED
from pdeloom.prediction.start import Extra

Writer = Callable[[Forecast, IO[bytes], Path | None], None]


def writer_for(out: Location) -> Writer:
    writers: dict[str, Writer] = {".npz": _write_npz, ".nc": _write_netcdf, ".nc4": _write_netcdf}
    if (suffix := PurePosixPath(out.name).suffix.lower()) not in writers:
        raise UsageError(f"{out}: the ending says which format to write. Use .npz, .nc or .pvd.")
    return writers[suffix]


def _coordinates(forecast: Forecast) -> dict[str, np.ndarray]:
    """Staggered fields get the cells' centres as x and y, and their own as x_NAME and y_NAME."""
    source, found = forecast.description, {"time": forecast.times}
    if forecast.mesh:
        return found | {"point": np.arange(source.grid.points), "points": forecast.mesh.points}
    offsets = {field.offset for field in source.fields}
    for axis, label in enumerate(source.grid.axes):
        shared = source.fields[0].offset[axis] if len(offsets) == 1 else 0.5
        found[label] = source.grid.positions(axis, shared)
        for name, field in zip(_variable_names(source), source.fields, strict=True):
            if len(offsets) > 1:
                found[f"{label}_{name}"] = source.grid.positions(axis, field.offset[axis])
    return found


def _variable_names(source: Description) -> list[str]:
    """The fields' names, changed only where NetCDF or the coordinates' names forbid them."""
    names: list[str] = []
    taken = "|".join(re.escape(axis.name) for axis in _axes(source))
    for field in source.fields:
        name = re.sub(r"[^\w.+-]|^\W", "_", field.name)
        staggered = len({one.offset for one in source.fields}) > 1
        name = (
            f"field_{name}" if re.match(f"({taken})({'$|_' if staggered else '$'})", name) else name
        )
        while name in names:
            name += "_"
        names.append(name)
    return names


def _axes(source: Description) -> list[FileAxis]:
    """As the input had them, or else time, x and y."""
    roles = ("time", *source.grid.axes)
    if sorted(axis.role for axis in source.file_axes) == sorted(roles):
        return list(source.file_axes)
    return [FileAxis(role=role, name=role) for role in roles]


def _type(source: Description) -> str:
    return "<f8" if source.datums.any() else "<f4"


def _write_npz(forecast: Forecast, file: IO[bytes], scratch: Path | None) -> None:
    kind = _type(forecast.description)
    small = _coordinates(forecast) | {"fields": np.array(forecast.description.field_names)}
    header = {"descr": kind, "fortran_order": False, "shape": forecast.shape}
    if forecast.interval:
        small["interval"] = np.array(forecast.interval.level)
    # An archive takes one member at a time.
    with ZipFile(file, "w") as archive, ExitStack() as stack:
        waiting = {n: stack.enter_context(TemporaryFile(dir=scratch)) for n in forecast.layers[1:]}
        with archive.open("prediction.npy", "w", force_zip64=True) as member:
            targets = [member, *waiting.values()]
            for target in targets:
                npy.write_array_header_1_0(target, header)
            for layers in forecast.layered():
                for target, layer in zip(targets, layers, strict=True):
                    target.write(layer.astype(kind).tobytes())
        for name, content in waiting.items():
            content.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shutil.copyfileobj(content, member)
        for name, values in small.items():
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, values, allow_pickle=False)


def _write_netcdf(forecast: Forecast, target: IO[bytes], scratch: Path | None) -> None:
    import h5netcdf

    source, axes = forecast.description, _axes(forecast.description)
    dims, space = tuple(axis.name for axis in axes), [a for a in axes if a.role != "time"]
    order = [source.grid.axes.index(axis.role) for axis in space]
    turned = tuple(place for place, axis in enumerate(space) if axis.descends)
    # HDF5 seeks and reads back as it writes, which an object store's file cannot do.
    with TemporaryFile(dir=scratch, buffering=0) as seekable:
        with h5netcdf.File(guarded := _Guarded(seekable), "w") as file:
            file.attrs.update({"source": source.name, "history": PREDICTED})
            lines = dict(_netcdf_coordinates(forecast, axes))
            file.dimensions = {dim: len(lines[dim].values) for dim in dims}  # type: ignore[arg-type]
            for name, line in lines.items():
                file.create_variable(name, line.dims, data=line.values).attrs.update(line.attrs)
            for name, values in zip(
                POSITIONS, forecast.mesh.points.T if forecast.mesh else (), strict=False
            ):
                file.create_variable(name, (space[0].name,), data=values)
            variables, names = [], _variable_names(source)
            taken = {*lines, *names}
            for layer, (name, field) in product(
                forecast.layers, list(zip(names, source.fields, strict=True))
            ):
                attrs: dict[str, Any] = {"long_name": field.name}
                attrs |= _attributes(forecast, field.name, field.units)
                own = [f"{axis.name}_{name}" for axis in space if f"{axis.name}_{name}" in lines]
                if own:
                    attrs["offset"] = field.offset
                if beside := own + [n for n in lines if n in forecast.extras and n not in dims]:
                    attrs["coordinates"] = " ".join(beside)
                if forecast.mesh:
                    attrs["coordinates"] = " ".join(POSITIONS[: source.grid.dimensions])
                key, is_end = name, layer != "prediction"
                if forecast.interval and is_end:
                    key = f"{name}_{layer}"
                    while key in taken:
                        key += "_"
                    taken.add(key)
                    attrs.pop("standard_name", None)
                    attrs["long_name"] += f", {layer} end of its error band"
                    attrs["interval"] = forecast.interval.level
                fill = np.nan if field.masked or is_end else None
                variables.append(file.create_variable(key, dims, _type(source), fillvalue=fill))
                variables[-1].attrs.update(attrs)
            for step, layers in enumerate(forecast.layered()):
                at = tuple(step if axis.role == "time" else slice(None) for axis in axes)
                for variable, values in zip(variables, chain(*layers), strict=True):
                    variable[at] = np.flip(values.transpose(order), turned).astype(variable.dtype)
                guarded.check()
        guarded.check()
        seekable.seek(0)
        shutil.copyfileobj(seekable, target)


class _Guarded:
    """A file that holds back a failure to write until `check`: HDF5 would crash on it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        with self._holding_back():
            while rest:
                rest = rest[self._file.write(rest) :]
        return len(whole)

    def truncate(self, size: int) -> int:
        with self._holding_back():
            self._file.truncate(size)
        return size

    def check(self) -> None:
        if self._failure:
            raise self._failure

    @contextmanager
    def _holding_back(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = self._failure or error


def _netcdf_coordinates(forecast: Forecast, axes: list[FileAxis]) -> Iterator[tuple[str, Extra]]:
    source, ours = forecast.description, _coordinates(forecast)
    sizes = {axis.name: len(ours[axis.role]) for axis in axes}
    for axis in axes:
        attrs, values = _attributes(forecast, axis.name, axis.units), ours[axis.role]
        if axis.role == "time" and source.clock:
            stated = clock_of(axis.units or "", source.clock.calendar)
            dated = stated and bool(stated.origin) == bool(source.clock.origin)
            values = on_clock(values, source.clock, stated if dated else None)
            attrs["units"] = str(axis.units) if dated else units_of(source.clock)
            attrs |= {"calendar": source.clock.calendar} if source.clock.origin else {}
        elif axis.role == "time" and clock_of(attrs.get("units", "")):
            del attrs["units"]
        direction = slice(None, None, -1 if axis.descends else 1)
        values, own = values[direction], forecast.extras.get(axis.name)
        # The input's own numbers, to the last bit, so that the two files line up.
        if own and own.values is not None and own.values.shape == values.shape:
            values = (
                own.values if np.allclose(own.values, values, 0, 1e-3 * np.ptp(values)) else values
            )
        yield axis.name, Extra((axis.name,), values, attrs)
        for name in (name for name in ours if name.startswith(f"{axis.role}_")):
            yield (
                axis.name + name.removeprefix(axis.role),
                Extra((axis.name,), ours[name][direction], {}),
            )
    for name, extra in forecast.extras.items():
        shape = tuple(sizes.get(dim) for dim in extra.dims)
        if name not in sizes and extra.values is not None and extra.values.shape == shape:
            yield name, extra


def _attributes(forecast: Forecast, name: str, units: str | None) -> dict[str, str]:
    kept = dict(forecast.extras[name].attrs) if name in forecast.extras else {}
    return kept | ({"units": units} if units else {})
