"""HDF5, which also carries MATLAB v7.3 and NetCDF-4."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.importers.arrays import Array, Box, Container, check_claim, is_numeric, text_of
from pdeloom.importers.containers.references import part_within


def open_hdf5(
    file: str | IO[bytes], stored: int, stack: ExitStack, is_source: bool = False
) -> Container:
    """A virtual dataset is read from plain files beside or below. `is_source` says it is one."""
    # With no chunk cache, memory does not grow with the number of arrays.
    root = stack.enter_context(h5py.File(file, "r", rdcc_nbytes=0))
    container = Container("hdf5", {}, {"": root.attrs})
    links: list[tuple[str, object]] = []
    root.visititems_links(lambda path, link: links.append((path, link)))
    for path, link in links:
        if isinstance(link, h5py.ExternalLink):
            raise _points_outside(path)
    claimed, sources = 0, dict[Path, Container]()
    for path, link in links:
        if not isinstance(link, h5py.HardLink):
            continue
        node = root[path]
        if isinstance(node, h5py.Group):
            container.attrs[path] = node.attrs
        elif isinstance(node, h5py.Dataset) and node.shape is not None:
            if node.external or (node.is_virtual and (is_source or not isinstance(file, str))):
                raise _points_outside(path)
            # HDF5 would give zeros for a source that it cannot find.
            for source, inner in _sources(node):
                if source not in sources:
                    stored += (size := source.stat().st_size)
                    with ExitStack() as own:
                        sources[source] = open_hdf5(str(source), size, own, is_source=True)
                if inner not in sources[source] and is_numeric(node.dtype):
                    raise UsageError(
                        f"'{path}' is in part {inner}, which {source.name} lacks. Get a whole copy."
                    )
            check_claim(f"'{path}' of shape {node.shape}", _nbytes(node), stored)
            check_claim("its list of arrays", claimed := claimed + node.nbytes, stored)
            if (array := _array(path, node)) is not None:
                container.arrays[path] = array
    if any("DIMENSION_LIST" in a.attrs for path, a in container.arrays.items() if "/" not in path):
        container.kind = "netcdf"
    return container


def virtual_sources(file: Path) -> list[Path]:
    """The files in which the ranks of a parallel run wrote the parts of its arrays."""
    found: set[Path] = set()
    # Reading a damaged file says what is wrong with it.
    with suppress(OSError), h5py.File(file, "r") as root:
        root.visititems(lambda _, node: found.update(source for source, _ in _sources(node)))
    return sorted(found)


def _sources(node: h5py.HLObject) -> Iterator[tuple[Path, str]]:
    """Each file and array that a virtual dataset draws on."""
    if isinstance(node, h5py.Dataset) and node.is_virtual:
        file = Path(node.file.filename)
        for source in node.virtual_sources():
            # A % stands for a pattern of names, and a dot for the file itself.
            if "%" in source.file_name or source.file_name == ".":
                raise _points_outside(node.name.lstrip("/"))
            part = part_within(file.parent.resolve(), file, source.file_name)
            yield part, source.dset_name.lstrip("/")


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
        f"'{path}' keeps its data in another file (an external link, external storage, or "
        "virtual storage other than in plain files on a local disk), which is never followed. "
        "Import that file, or copy the data into this one."
    )
