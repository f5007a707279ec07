"""NumPy's .npy and .npz, mapped into memory and never unpickled."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from pdeloom.base.errors import UsageError
from pdeloom.importers.arrays import Array, Box, Container, check_claim, is_numeric, size_text


def open_npy(path: str) -> Container:
    with Path(path).open("rb") as file:
        array = _array("u", file, Path(path).stat().st_size, lambda: path)
    return _container([array])


def open_npz(archive: ZipFile, stored: int, stack: ExitStack) -> Container:
    def unpack(member: ZipInfo) -> str:
        copy = stack.enter_context(NamedTemporaryFile(prefix="pdeloom-"))  # noqa: SIM115
        with archive.open(member) as packed:
            shutil.copyfileobj(packed, copy)
        copy.flush()
        return copy.name

    arrays = []
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as file:
                path = cache(partial(unpack, member))
                arrays.append(_array(member.filename[:-4], file, member.file_size, path))
    check_claim("the archive", sum(member.file_size for member in archive.infolist()), stored)
    return _container(arrays)


def _container(arrays: list[Array]) -> Container:
    numeric = {array.name: array for array in arrays if is_numeric(array.dtype)}
    pickled = [array.name for array in arrays if array.dtype.hasobject]
    if pickled and not any(array.rank > 1 for array in numeric.values()):
        raise UsageError(
            f"'{pickled[0]}' is a pickle of Python objects, and loading it could run code. "
            "Save plain numeric arrays instead."
        )
    return Container("numpy", numeric)


def _array(name: str, file: IO[bytes], size: int, path: Callable[[], str]) -> Array:
    old = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(file)

    # A fresh mapping per read lets go of the pages, so memory stays small for any file.
    def fetch(box: Box) -> np.ndarray:
        return np.array(np.load(path(), mmap_mode="r", allow_pickle=False)[box])

    array = Array(name, shape, dtype, fetch, column_major=column_major)
    if not dtype.hasobject and array.nbytes > size - file.tell():
        raise UsageError(
            f"'{name}' claims shape {shape}, which is {size_text(array.nbytes)}, but only "
            f"{size_text(size)} are there. The file is truncated or its header is false: "
            "get a new copy."
        )
    return array
