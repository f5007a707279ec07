"""NetCDF, Zarr and Datasets in memory, through xarray, which applies fill values and scales."""

import json
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import cftime
import numpy as np
import xarray as xr

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.importers.arrays import Array, Box, Container, check_claim, is_numeric

# Nothing is read on opening, and time stays the number that the file holds.
_LAZY: dict[str, Any] = {
    "decode_times": False,
    "decode_timedelta": False,
    "create_default_indexes": False,
    "cache": False,
}


def open_netcdf(file: str | IO[bytes], stored: int, stack: ExitStack, classic: bool) -> Container:
    engine: dict[str, Any] = (
        {"engine": "scipy"} if classic else {"engine": "h5netcdf", "phony_dims": "sort"}
    )
    return _checked(stack.enter_context(xr.open_dataset(file, **engine, **_LAZY)), stored)


def open_zarr(store: Location, stack: ExitStack) -> Container:
    files = store.fs.find(store.path, detail=True)
    for path in files:
        if path.endswith(("/.zarray", "/zarr.json")):
            layout = json.loads(store.fs.cat_file(path))
            codecs = [layout.get(key) for key in ("codecs", "filters", "compressor")]
            if "pickle" in json.dumps(codecs).lower():
                raise UsageError(
                    "it holds an array stored as a pickle, and loading that could run code. "
                    "Write the store again with numeric arrays only."
                )
    # The consolidated metadata is a second copy, which the check above has not seen.
    try:
        dataset = xr.open_dataset(store.uri, engine="zarr", consolidated=False, **_LAZY)
    except KeyError:
        raise UsageError(
            "its arrays have no dimension names. Write it with xarray's to_zarr, or pass the "
            "arrays to pdeloom.import_data."
        ) from None
    container = _checked(stack.enter_context(dataset), sum(f["size"] for f in files.values()))
    # A store has no order of its own, and the digest must not depend on how it is listed.
    container.arrays = dict(sorted(container.arrays.items()))
    return container


def from_xarray(dataset: xr.Dataset) -> Container:
    arrays, describing = {}, set(dataset.coords)
    for variable in dataset.variables.values():
        for link in ("bounds", "climatology", "grid_mapping"):
            describing.add(str(variable.attrs.get(link, variable.encoding.get(link))))
    for key, variable in dataset.variables.items():
        variable = _counted(variable)
        name, dims = str(key), tuple(map(str, variable.dims))
        if is_numeric(variable.dtype):
            chunks = variable.encoding.get("chunksizes") or variable.encoding.get("chunks")
            arrays[name] = Array(
                name,
                variable.shape,
                variable.dtype,
                partial(_values, variable),
                dims,
                variable.attrs,
                chunks=chunks if chunks and len(chunks) == variable.ndim else None,
                is_coordinate=key in describing,
            )
    labels = {
        str(key): [str(label) for label in variable.values]
        for key, variable in dataset.coords.items()
        if key not in arrays and variable.dims == (key,) and variable.size <= 1024
    }
    text = {str(key): "" for key in dataset.data_vars if key not in arrays}
    return Container("xarray", arrays, {"": dataset.attrs, "labels": labels, "text": text})


def _counted(variable: xr.Variable) -> xr.Variable:
    """Dates and durations that xarray has decoded, as seconds again."""
    if variable.ndim > 2 or not variable.size or variable.dtype.kind not in "mMO":
        return variable
    values, second = variable.values, np.timedelta64(1, "s")
    first, calendar = values.flat[0], "proleptic_gregorian"
    if values.dtype.kind == "m":
        return xr.Variable(variable.dims, values / second, {"units": "seconds"})
    if values.dtype.kind == "M":
        first = first.astype("datetime64[s]")
        seconds = (values - first) / second
    elif isinstance(first, cftime.datetime):
        calendar = first.calendar
        seconds = np.asarray(cftime.date2num(values, f"seconds since {first}", calendar), float)
    else:
        return variable
    return xr.Variable(
        variable.dims, seconds, {"units": f"seconds since {first}", "calendar": calendar}
    )


def _values(variable: xr.Variable, box: Box) -> np.ndarray:
    # A copy, because a classic NetCDF file cannot be closed while a view of it lives.
    return np.array(variable[box].values)


def _checked(dataset: xr.Dataset, stored: int) -> Container:
    for name, variable in dataset.variables.items():
        chunk = variable.encoding.get("chunks") or ()
        count = max(np.prod(shape, dtype=object) for shape in (variable.shape, chunk))
        check_claim(f"'{name}' of shape {variable.shape}", count * variable.dtype.itemsize, stored)
    return from_xarray(dataset)
