"""NetCDF, Zarr and Datasets in memory, through xarray, which applies fill values and scales."""

import json
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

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
    arrays = {}
    for key, variable in dataset.variables.items():
        if variable.dtype.kind in "mM" and variable.ndim == 1:
            dates = variable.values
            since = dates - dates[0] if dates.dtype.kind == "M" else dates
            variable = xr.Variable(variable.dims, since / np.timedelta64(1, "s"))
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
            )
    labels = {
        str(key): [str(label) for label in variable.values]
        for key, variable in dataset.coords.items()
        if variable.dtype.kind in "OUT" and variable.dims == (key,) and variable.size <= 1024
    }
    return Container("xarray", arrays, {"": dataset.attrs, "labels": labels})


def _values(variable: xr.Variable, box: Box) -> np.ndarray:
    # A copy, because a classic NetCDF file cannot be closed while a view of it lives.
    return np.array(variable[box].values)


def _checked(dataset: xr.Dataset, stored: int) -> Container:
    for name, variable in dataset.variables.items():
        chunk = variable.encoding.get("chunks") or ()
        count = max(np.prod(shape, dtype=object) for shape in (variable.shape, chunk))
        check_claim(f"'{name}' of shape {variable.shape}", count * variable.dtype.itemsize, stored)
    return from_xarray(dataset)
