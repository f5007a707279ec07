"""`pdeloom.import_data`: files, arrays or an xarray Dataset into a dataset."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.writer import Draft
from pdeloom.importers.arrays import Array, Container, is_numeric
from pdeloom.importers.discovery.files import Reference
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.schema.unused_variables import LEFT_OUT
from pdeloom.importers.streaming.source_files import SourceFiles
from pdeloom.importers.writing.convert import convert


class AuditWarning(UserWarning):
    """A finding of the audit, or an array that was left out."""


def import_data(
    data: Any, out: Reference, *, test: Any = None, overwrite: bool = False, **options: Any
) -> Dataset:
    """Store `data` as a dataset at `out`, and warn of what the audit finds.

    Args:
        data: A path, an array, a dict of arrays by name, an xarray Dataset, or a list of those.
        out: The folder or `s3://` address of the new dataset.
        test: The test split, in any form that `data` takes. By default it is drawn from `data`.
        overwrite: Whether to replace a dataset that is at `out`.
        **options: The flags of `pdeloom import`, as in `axes="sample,time,x"`.

    Returns:
        The stored dataset.
    """
    settings = ImportOptions.parse(options, "import_data")
    on_a_grid = settings.axes and "point" not in settings.axes
    if isinstance(data, Mapping) and not _is_xarray(data) and on_a_grid and not settings.key:
        rank = len(settings.axes)
        full = [key for key, values in data.items() if np.ndim(values) == rank]
        settings = settings.replace(key=[k for k in full if k not in settings.wanted_inputs])
    draft = Draft(out, overwrite)
    with SourceFiles(_sources(data), settings, _sources(test)) as source_files:
        imported = convert(source_files, draft)
    for finding in imported.findings:
        warnings.warn(f"{finding.kind}: {finding.message}", AuditWarning, stacklevel=2)
    for note in (note for note in imported.notes if note.startswith(LEFT_OUT)):
        warnings.warn(note, AuditWarning, stacklevel=2)
    return imported.dataset


def _sources(data: Any) -> list[Reference | Container]:
    items = [] if data is None else data if isinstance(data, list | tuple) else [data]
    return [i if isinstance(i, str | os.PathLike | Location) else _container(i) for i in items]


def _is_xarray(data: Any) -> bool:
    return type(data).__module__.startswith("xarray")


def _container(data: Any) -> Container:
    if _is_xarray(data):
        from pdeloom.importers.containers.labelled import from_xarray

        return from_xarray(
            data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "u")
        )
    arrays = {}
    for name, values in data.items() if isinstance(data, Mapping) else [("u", data)]:
        is_tensor = type(values).__module__.startswith("torch")
        array = values.numpy(force=True) if is_tensor else np.asarray(values)
        if not is_numeric(array.dtype):
            raise UsageError(f"'{name}' holds {array.dtype}, not numbers. Pass numeric arrays.")
        if np.ma.is_masked(values):
            array = np.where(values.mask, np.nan, array)
        arrays[str(name)] = Array.of(str(name), array)
    return Container("memory", arrays)
