"""Writing a forecast frame by frame. The file appears only once it is whole."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.fields.description import Description
from pdeloom.prediction.forecast import Forecast

Writer = Callable[[Forecast, Location], None]


def writer_for(out: Location, origin: Location) -> Writer:
    """Refuses a place that cannot be written to, or must not be."""
    writers = {".npz": _write_npz, ".nc": _write_netcdf, ".nc4": _write_netcdf}
    if (suffix := PurePosixPath(out.name).suffix.lower()) not in writers:
        raise UsageError(f"{out}: the ending says which format to write. Use .npz or .nc.")
    out.check_reachable()
    both_here = out.is_local and origin.is_local and out.exists() and origin.exists()
    if f"{out}/".startswith(f"{origin}/") or (both_here and Path(out.uri).samefile(origin.uri)):
        raise UsageError(f"--out {out} would write over the input. Choose another place.")
    if out.fs.isdir(out.path):
        raise UsageError(f"--out {out} is a folder. Name a file.")
    return writers[suffix]


def _coordinates(forecast: Forecast) -> dict[str, np.ndarray]:
    """Staggered fields get the cells' centres as x and y, and their own as x_NAME and y_NAME."""
    source, found = forecast.description, {"time": forecast.times}
    offsets = {field.offset for field in source.fields}
    for axis, label in enumerate("xy"[: source.grid.ndim]):
        shared = source.fields[0].offset[axis] if len(offsets) == 1 else 0.5
        found[label] = source.grid.positions(axis, shared)
        for name, field in zip(_variable_names(source), source.fields, strict=True):
            if len(offsets) > 1:
                found[f"{label}_{name}"] = source.grid.positions(axis, field.offset[axis])
    return found


def _variable_names(source: Description) -> list[str]:
    """The fields' names, changed only where NetCDF or the coordinates' names forbid them."""
    names: list[str] = []
    for field in source.fields:
        name = re.sub(r"[^\w.+-]|^\W", "_", field.name)
        name = f"field_{name}" if re.match(r"time$|[xy]($|_)", name) else name
        while name in names:
            name += "_"
        names.append(name)
    return names


def _write_npz(forecast: Forecast, out: Location) -> None:
    small = _coordinates(forecast) | {"fields": np.array(forecast.description.field_names)}
    with out.create() as file, ZipFile(file, "w") as archive:
        with archive.open("prediction.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": forecast.shape}
            npy.write_array_header_1_0(member, header)
            for frame in forecast.frames:
                member.write(frame.astype("<f4").tobytes())
        for name, values in small.items():
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, values, allow_pickle=False)


def _write_netcdf(forecast: Forecast, out: Location) -> None:
    import h5netcdf

    source, coordinates = forecast.description, _coordinates(forecast)
    dims = ("time", *"xy"[: source.grid.ndim])
    # HDF5 seeks and reads back as it writes, which an object store's file cannot do.
    with (
        out.create() as target,
        TemporaryFile(dir=Path(out.uri).parent if out.is_local else None) as scratch,
    ):
        with h5netcdf.File(scratch, "w") as file:
            file.attrs["source"] = source.name
            file.dimensions = {dim: len(coordinates[dim]) for dim in dims}
            for name, values in coordinates.items():
                file.create_variable(name, (name.partition("_")[0],), data=values)
            variables = []
            for name, field in zip(_variable_names(source), source.fields, strict=True):
                variables.append(variable := file.create_variable(name, dims, "f4"))
                variable.attrs["long_name"] = field.name
                if f"x_{name}" in coordinates:
                    variable.attrs["offset"] = field.offset
                    variable.attrs["coordinates"] = " ".join(f"{d}_{name}" for d in dims[1:])
            for step, frame in enumerate(forecast.frames):
                for variable, values in zip(variables, frame, strict=True):
                    variable[step] = values
        scratch.seek(0)
        shutil.copyfileobj(scratch, target)
