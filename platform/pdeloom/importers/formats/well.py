"""The Well's HDF5 layout."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Boundary
from pdeloom.importers.arrays import Array, Container, numbers_in, text_of, texts_of
from pdeloom.importers.formats.contents import FileContents, Variable
from pdeloom.importers.options import ImportOptions

_BOUNDARIES: dict[str, Boundary] = {"periodic": "periodic", "wall": "wall", "open": "open"}


def read(file: Container, options: ImportOptions) -> list[FileContents]:
    if "spatial_dims" not in file.attrs.get("dimensions", {}) or "dimensions/time" not in file:
        return []
    root, dims = file.attrs[""], texts_of(file.attrs["dimensions"]["spatial_dims"])
    if len(dims) > 3:
        raise UsageError(f"this Well file has the axes {', '.join(dims)}, and the limit is three.")
    usual = tuple("xyz"[: len(dims)])
    space = tuple(dims) if set(dims) == set(usual) else usual
    variables = [
        _variable(file[f"t{order}_fields/{name}"], order, dims, space)
        for order in range(3)
        for name in texts_of(file.attrs.get(f"t{order}_fields", {}).get("field_names", []))
    ]
    if not variables:
        raise UsageError("this Well file lists no fields. Check the file.")
    reading = FileContents("The Well", variables, file["dimensions/time"].whole())
    reading.name = text_of(root.get("dataset_name", "")) or None
    for axis, dim in zip(space, dims, strict=True):
        rows = np.atleast_2d(file[f"dimensions/{dim}"].whole())
        if (rows != rows[0]).any():
            raise UsageError(f"'{dim}' differs between trajectories, and a source has one grid.")
        reading.coordinates[axis] = rows[0]
        reading.boundary[axis] = _boundary(file, dim)
    reading.place = numbers_in(file.attrs["dimensions"]).get("place_in_cell")
    if (grid := text_of(root.get("grid_type", "cartesian"))) != "cartesian":
        reading.notes.append(f"The grid is {grid}; {' and '.join(dims)} are read as plain axes.")
    parameters = texts_of(root.get("simulation_parameters", []))
    reading.coefficients = numbers_in({name: root.get(name) for name in parameters})
    for name in texts_of(file.attrs.get("scalars", {}).get("field_names", [])):
        scalar = file[f"scalars/{name}"]
        if scalar.size == 1:
            reading.coefficients |= numbers_in({name: scalar.whole()})
        else:
            reading.coefficients.pop(name, None)
            variables.append(Variable(scalar, _leading(scalar.attrs)))
    variables += _boundary_masks(file, dict(zip(dims, space, strict=True)))
    # `pdeloom export` marks the inputs that the layout can only hold as fields.
    reading.inputs = tuple(n for v in variables if v.array.attrs.get("is_input") for n in v.names)
    return [reading]


def _leading(attrs: Mapping[str, Any], default: bool = True) -> tuple[str, ...]:
    return tuple(axis for axis in ("sample", "time") if attrs.get(f"{axis}_varying", default))


def _boundary_masks(file: Container, roles: dict[str, str]) -> Iterator[Variable]:
    """Those that mark more than the ends of an axis, as an obstacle's does."""
    for path, attrs in file.attrs.items():
        if path.startswith("boundary_conditions/") and f"{path}/mask" in file:
            mask, dims = file[f"{path}/mask"], texts_of(attrs.get("associated_dims", []))
            if set(dims) <= set(roles) and (len(dims) > 1 or mask.whole()[..., 1:-1].any()):
                leading = _leading(attrs, False)[: len(mask.shape) - len(dims)]
                name = f"{path.rpartition('/')[2]}_mask"
                mask = replace(mask, attrs={"is_input": True})
                yield Variable(mask, (*leading, *(roles[dim] for dim in dims)), (name,))


def _variable(array: Array, order: int, dims: list[str], space: tuple[str, ...]) -> Variable:
    leading = _leading(array.attrs)
    varying = np.broadcast_to(array.attrs.get("dim_varying", True), len(space))
    # An axis that does not vary is absent in some files and of length 1 in others.
    axes = [axis if varies else "_" for axis, varies in zip(space, varying, strict=True)]
    if len(array.shape) < len(leading) + len(space) + order:
        axes = [axis for axis in axes if axis != "_"]
    stem = array.name.partition("/")[2]
    names = [f"{stem}_{''.join(parts)}".rstrip("_") for parts in product(dims, repeat=order)]
    # `pdeloom export` adds these two attributes, for what the layout has no place for.
    names = texts_of(array.attrs.get("component_names", names))
    offsets = np.atleast_2d(array.attrs["offsets"]).tolist() if "offsets" in array.attrs else []
    return Variable(
        array,
        (*leading, *axes, *["field"] * order),
        tuple(names),
        tuple(map(tuple, offsets)),
        vector=stem if order == 1 and space == tuple(sorted(space)) else None,
    )


def _boundary(file: Container, dim: str) -> Boundary:
    kinds = {
        text_of(attrs.get("bc_type")).lower()
        for path, attrs in file.attrs.items()
        if path.startswith("boundary_conditions/")
        and texts_of(attrs.get("associated_dims", [])) == [dim]
    }
    return _BOUNDARIES.get(kinds.pop(), "unknown") if len(kinds) == 1 else "unknown"
