"""Which axis a named dimension or a coordinate stands for."""

import re

from pdeloom.fields.description import AXES
from pdeloom.importers.arrays import Array, Container
from pdeloom.importers.options import ImportOptions, PredictionOptions, role_of

# As WRF, ROMS, MITgcm, MOM, COSMO and ECMWF name their dimensions.
_MODEL_NAMES = {
    "x": r"west_east(_stag)?|xi_(rho|u|v|psi)|x(c|g|h|q|p1|[tu]_ocean)|s?rlon|slon",
    "y": r"south_north(_stag)?|eta_(rho|u|v|psi)|y(c|g|h|q|p1|[tu]_ocean)|s?rlat|slat",
    "z": r"bottom_top(_stag)?|soil_layers_stag|s_(rho|w)|z(l|u|p1)|depth[tuvw]?|height|altitude",
    "sample": r"number|ens|member_id|ensemble_member|realisation",
}
_LEVELS = re.compile(r"p?lev(el)?s?|(pressure|model)(_level)?|isobaric\w*|hybrid", re.IGNORECASE)
_DEGREES = re.compile(r"degrees?_?(?:(e|east)|n|north)", re.IGNORECASE)


def geographic_role(array: Array) -> str | None:
    """x for a longitude and y for a latitude."""
    if found := _DEGREES.fullmatch(array.text("units")):
        return "x" if found[1] else "y"
    names = {array.text("standard_name"), array.name.lower().removeprefix("nav_")}
    if names & {"lon", "longitude", "xlong"}:
        return "x"
    return "y" if names & {"lat", "latitude", "xlat"} else None


def coordinate_role(array: Array) -> str | None:
    """The axis that an array holds the coordinates of, by its name or its attributes."""
    if " since " in array.text("units"):
        return "time"
    by_name = role_of(array.name) if array.name != "c" else None
    by_name = None if by_name == "point" else by_name
    stated = role_of(array.text("axis")) or role_of(array.text("standard_name"))
    is_index = array.dims == (array.name,)
    return (
        by_name or stated or geographic_role(array) or (_by_model(array.name) if is_index else None)
    )


def is_coordinate(array: Array) -> bool:
    return (
        array.is_coordinate
        or array.dims == (array.name,)
        or (len(array.dims) < 3 and coordinate_role(array) in ("time", *AXES))
    )


def line_of(file: Container, dim: str) -> Array | None:
    """A dimension's own coordinates."""
    return array if (array := file.arrays.get(dim)) and array.dims == (dim,) else None


def dimension_role(file: Container, dim: str) -> str | None:
    along = [a for a in file.arrays.values() if a.dims == (dim,) and is_coordinate(a)]
    along.sort(key=lambda array: array.name != dim)
    declared = next(filter(None, map(coordinate_role, along)), None)
    upright = "z" if along and along[0].text("positive") and not is_level(file, dim) else None
    return role_of(dim.rstrip("_")) or declared or _by_model(dim) or upright


def is_level(file: Container, dim: str) -> bool:
    """Whether it counts an atmosphere's levels, which need not be an axis of space."""
    line = line_of(file, dim)
    is_pressure = line and line.text("units") in (
        "Pa",
        "hPa",
        "mb",
        "mbar",
        "millibar",
        "millibars",
    )
    return bool(is_pressure or _LEVELS.fullmatch(dim))


def lengths_in(file: Container) -> dict[str, int]:
    return {
        dim: length
        for array in file.arrays.values()
        for dim, length in zip(array.dims, array.shape, strict=False)
    }


def roles_in(file: Container, options: ImportOptions) -> dict[str, str | None]:
    """Of every dimension. Those of the largest array are as --axes says."""
    roles = {dim: dimension_role(file, dim) for dim in lengths_in(file)}
    main = max(data_in(file, options), key=lambda a: (len(a.dims), a.size), default=None)
    if main and len(main.dims) == len(options.axes):
        return roles | dict(zip(main.dims, options.axes, strict=True))
    told = options.roles if isinstance(options, PredictionOptions) else {}
    return roles | {dim: role for dim, role in told.items() if dim in roles}


def data_in(file: Container, options: ImportOptions) -> list[Array]:
    """The arrays that may become fields."""
    if options.key:
        return [file.arrays[key] for key in options.key if key in file]
    arrays = (a for a in file.arrays.values() if a.name not in options.ignore)
    return [array for array in arrays if array.dims and not is_coordinate(array)]


def fields_in(file: Container, options: ImportOptions, roles: dict[str, str | None]) -> list[Array]:
    """Those that span the horizontal axes, and time if any array does."""
    arrays = data_in(file, options)
    spans = [{roles.get(dim) for dim in array.dims} & {"time", "x", "y"} for array in arrays]
    widest = max(spans, key=len, default=set())
    return [array for array, span in zip(arrays, spans, strict=True) if span == widest]


def _by_model(dim: str) -> str | None:
    return next((r for r, names in _MODEL_NAMES.items() if re.fullmatch(names, dim.lower())), None)
