"""HDF5, which also carries MATLAB v7.3 and NetCDF-4."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import IO

import h5py
import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.importers.arrays import Array, Box, Container, check_claim, is_numeric, text_of


def open_hdf5(file: str | IO[bytes], stored: int, stack: ExitStack) -> Container:
    # With no chunk cache, memory does not grow with the number of arrays.
    root = stack.enter_context(h5py.File(file, "r", rdcc_nbytes=0))
    container = Container("hdf5", {}, {"": root.attrs})
    links: list[tuple[str, object]] = []
    root.visititems_links(lambda path, link: links.append((path, link)))
    for path, link in links:
        if isinstance(link, h5py.ExternalLink):
            raise _points_outside(path)
    claimed = 0
    for path, link in links:
        if not isinstance(link, h5py.HardLink):
            continue
        node = root[path]
        if isinstance(node, h5py.Group):
            container.attrs[path] = node.attrs
        elif isinstance(node, h5py.Dataset) and node.shape is not None:
            if node.is_virtual or node.external:
                raise _points_outside(path)
            check_claim(f"'{path}' of shape {node.shape}", _nbytes(node), stored)
            check_claim("its list of arrays", claimed := claimed + node.nbytes, stored)
            if (array := _array(path, node)) is not None:
                container.arrays[path] = array
    if any("DIMENSION_LIST" in a.attrs for path, a in container.arrays.items() if "/" not in path):
        container.kind = "netcdf"
    return container


def as_matlab(container: Container) -> Container:
    """A v7.3 file as MATLAB shows it: on disk, every array has its axes reversed."""
    arrays = {
        path: array.reversed()
        for path, array in container.arrays.items()
        if not path.startswith("#")
        and "MATLAB_empty" not in array.attrs
        and text_of(array.attrs.get("MATLAB_class")) != "char"
    }
    return replace(container, kind="mat", arrays=arrays)


def _nbytes(node: h5py.Dataset) -> int:
    # Python's integers, because a false shape can overflow NumPy's.
    largest = max(np.prod(shape, dtype=object) for shape in (node.shape, node.chunks or ()))
    return int(largest) * node.dtype.itemsize


def _array(path: str, node: h5py.Dataset) -> Array | None:
    array = Array(path, node.shape, node.dtype, node.__getitem__, attrs=node.attrs)
    if node.dtype.names == ("real", "imag"):
        array = replace(array, dtype=np.dtype(complex), fetch=partial(_complex, node))
    labels = tuple(d.label for d in node.dims) if "DIMENSION_LABELS" in node.attrs else ()
    if "DIMENSION_LIST" in node.attrs and "/" in path:
        scales = tuple(tuple(s.name.lstrip("/") for s in dim.values()) for dim in node.dims)
        array = replace(array, scales=scales)
    return replace(array, chunks=node.chunks, dims=labels) if is_numeric(array.dtype) else None


def _complex(node: h5py.Dataset, box: Box) -> np.ndarray:
    pairs = node[box]
    return pairs["real"] + 1j * pairs["imag"]


def _points_outside(path: str) -> UsageError:
    return UsageError(
        f"'{path}' keeps its data in another file (an external link, or virtual or external "
        "storage), which is never followed. Import that file, or copy the data into this one."
    )
