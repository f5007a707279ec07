"""Arrays with named dimensions: jax-cfd and any other xarray data."""

import math

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.importers.arrays import Array, Container, numbers_in
from pdeloom.importers.options import ImportOptions, role_of
from pdeloom.importers.reading import Reading, Variable, refuse_mesh, refuse_steady

_MESH_DIMS = {"node", "nodes", "point", "points", "cell", "cells", "ncells", "vertex", "element"}
_BOOKKEEPING = {"ndim", "save_grid_size", "domain_size", "domain_size_multiple", "stable_time_step"}


def read(file: Container, options: ImportOptions) -> list[Reading]:
    arrays = [file[key] for key in options.key] or list(filter(_is_field, file.arrays.values()))
    if not arrays or not all(array.dims for array in arrays):
        return []
    main = max(arrays, key=lambda array: (len(array.dims), array.size))
    roles = _roles(file, main, options)
    if not roles:
        return []
    space = {dim for dim, role in roles.items() if role in ("x", "y")}
    kept = [array for array in arrays if space <= set(array.dims) <= set(roles)]
    if not options.key:
        # A vector's components go in the order of the axes.
        places = [place for place, array in enumerate(kept) if array.name in ("u", "v")]
        for place, name in zip(places, "uv" if len(places) == 2 else "", strict=False):
            kept[place] = file[name]
    reading = Reading("xarray", [_variable(file, array, roles) for array in kept])
    if skipped := [array.name for array in arrays if array not in kept]:
        reading.notes.append(f"Left out, for not being on the grid: {', '.join(skipped)}.")
    for dim, role in roles.items():
        if dim in file and file[dim].dims == (dim,) and role in ("time", "x", "y"):
            reading.coordinates[role] = file[dim].whole()
    reading.times = reading.coordinates.pop("time", None)
    scalars = {name: array.whole() for name, array in file.arrays.items() if not array.shape}
    numbers = numbers_in({**file.attrs[""], **scalars})
    reading.coefficients = {k: v for k, v in numbers.items() if k not in _BOOKKEEPING}
    if len(space) == 2 and {"u", "v"} <= {array.name for array in kept}:
        reading.vectors = {"velocity": ("u", "v")}
    staggered = any(variable.offsets for variable in reading.variables)
    if staggered or "save_grid_size" in numbers:
        _as_jax_cfd(reading, numbers, staggered)
    return [reading]


def _is_field(array: Array) -> bool:
    is_coordinate = len(array.dims) == 2 and role_of(array.name) in ("time", "x", "y")
    return len(array.dims) > 1 and not is_coordinate


def _roles(file: Container, main: Array, options: ImportOptions) -> dict[str, str]:
    """Each dimension's role, or nothing if the names say too little."""
    if len(options.axes) == len(main.dims):
        return dict(zip(main.dims, options.axes, strict=True))
    roles = {}
    for dim, length in zip(main.dims, main.shape, strict=True):
        declared = str(file[dim].attrs.get("axis", "")) if dim in file else ""
        roles[dim] = role_of(dim) or role_of(declared) or ("_" if length == 1 else "")
        if dim.lower() in _MESH_DIMS and "x" not in map(role_of, main.dims):
            if "x" not in file:
                refuse_mesh(f"'{main.name}' lies on the dimension '{dim}'")
            return {}
    if "y" not in roles.values():  # a vertical plane
        roles = {dim: "y" if role == "z" else role for dim, role in roles.items()}
    if all(roles.values()):
        if "time" not in roles.values():
            refuse_steady(f"'{main.name}' has the dimensions {', '.join(main.dims)}")
        return roles
    if not any(roles.values()):
        return {}
    unknown = " and ".join(f"'{dim}'" for dim, role in roles.items() if not role)
    raise UsageError(
        f"'{main.name}' has the dimensions {', '.join(main.dims)}, and nothing says what "
        f"{unknown} is. Pass --axes {','.join(role or '?' for role in roles.values())} with "
        "sample, time, field, x or y for each ?."
    )


def _variable(file: Container, array: Array, roles: dict[str, str]) -> Variable:
    axes = tuple(roles[dim] for dim in array.dims)
    channel = next((dim for dim in array.dims if roles[dim] == "field"), "")
    variable = Variable(array, axes, tuple(file.attrs.get("labels", {}).get(channel, ())))
    offset = np.atleast_1d(array.attrs.get("offset", []))
    # Other writers use `offset` for a shift of the values.
    per_axis = offset.dtype.kind in "iuf" and len(offset) == sum(axis in "xy" for axis in axes)
    if per_axis and ((offset >= 0) & (offset <= 1)).all():
        variable.offsets = (tuple(offset.tolist()),) * len(variable.names)
    return variable


def _as_jax_cfd(reading: Reading, numbers: dict[str, float], staggered: bool) -> None:
    reading.format, reading.place = "jax-cfd", 0.5
    reading.boundary = dict.fromkeys(reading.space, "periodic")
    reading.notes.append("jax-cfd does not store its boundaries; they are taken as periodic.")
    side = numbers.get("domain_size") or 2 * math.pi * numbers.get("domain_size_multiple", 0)
    reading.domain = (0, side) if side > 0 else None
    if not staggered and reading.vectors:
        for variable in reading.variables:
            if face := {"u": (1, 0.5), "v": (0.5, 1)}.get(variable.array.name):
                variable.offsets = (face,)
        reading.notes.append("u and v have no `offset`; they are taken to be on upper faces.")
