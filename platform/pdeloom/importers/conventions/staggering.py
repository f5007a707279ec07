"""Fields on the faces of a C grid, whose dimensions have other names and lengths than its cells."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from pdeloom.fields.description import AXES
from pdeloom.importers.arrays import Container
from pdeloom.importers.conventions.editing import consumed, renamed, selected, with_arrays
from pdeloom.importers.conventions.roles import fields_in, lengths_in, line_of, roles_in
from pdeloom.importers.formats.contents import FileContents
from pdeloom.importers.options import ImportOptions, role_of

# The attribute that says where in its cell an array lies, by dimension, if not at the centre.
PLACES = "places_in_cell"
_FACES = re.compile(
    r".*_(stag|faces?|edges?)|xi_(u|psi)|eta_(v|psi)|s_w|[xy][gq]|[xy]u_ocean|[xyz]p1|z[lu]"
    r"|sr?l(on|at)|depthw"
)


def on_one_grid(file: Container, options: ImportOptions) -> Container:
    """Each axis gets one dimension, and keeps the cells that have a value of every field."""
    roles = roles_in(file, options)
    for axis in AXES:
        lengths, fields = lengths_in(file), fields_in(file, options, roles)
        dims = [
            d for d, n in lengths.items() if roles[d] == axis and n > 1 and d not in file.layers
        ]
        uses = Counter(dim for array in fields for dim in array.dims if dim in dims)
        if not uses or len(dims) < 2:
            continue
        centre = max(uses, key=lambda dim: (not _is_face(file, dim), bool(role_of(dim)), uses[dim]))
        shifts = {d: s for d in dims if (s := _shift(file, d, centre, lengths)) is not None}
        kept = min(lengths[dim] for dim in uses if dim in shifts)
        # A lone field is the grid's own, wherever it lies.
        if len(uses.keys() & shifts) == 1:
            shifts = {dim: shift for dim, shift in shifts.items() if not shift}
        for dim in (dim for dim in shifts if lengths[dim] >= kept):
            file = _moved(file, dim, centre, kept, shifts[dim])
        if len(uses.keys() & shifts) > 1 and any(shifts[dim] for dim in uses.keys() & shifts):
            listed = ", ".join(f"'{dim}' ({lengths[dim]})" for dim in uses if dim in shifts)
            note = f"{listed} are staggered along {axis}, and the first {kept} of each are kept."
            file = with_arrays(file, [], note)
    return file


def _is_face(file: Container, dim: str) -> bool:
    line = line_of(file, dim)
    return bool(_FACES.fullmatch(dim.lower()) or (line and line.attrs.get("c_grid_axis_shift")))


def _shift(file: Container, dim: str, centre: str, lengths: dict[str, int]) -> float | None:
    """In cells, from the first centre to its first point. None if it is of another grid."""
    more = lengths[dim] - lengths[centre]
    if dim == centre or abs(more) > 1:
        return 0 if dim == centre else None
    ours, theirs = line_of(file, dim), line_of(file, centre)
    if ours and theirs:
        (first, _), (start, second) = (one.read(slice(2)).astype(float) for one in (ours, theirs))
        shift = (first - start) / (second - start) if second != start else np.inf
        if abs(shift) > 0.05:
            return float(np.sign(shift)) / 2 if abs(shift) < 0.95 else None
    # Coordinates that merely count say nothing.
    if ours and (stated := ours.attrs.get("c_grid_axis_shift")) in (-0.5, 0.5):
        return float(stated)
    if _is_face(file, dim) == _is_face(file, centre):
        return None if more else 0
    return -more / 2 or None


def _moved(file: Container, dim: str, centre: str, kept: int, shift: float) -> Container:
    arrays = []
    for array in (a for a in file.arrays.values() if dim in a.dims):
        if array.name == dim != centre:
            arrays.append(consumed(array))
        elif dim == centre or centre not in array.dims:
            is_longer = array.shape[array.dims.index(dim)] > kept
            array = selected(array, dim, np.arange(kept)) if is_longer else array
            places = array.attrs.get(PLACES, {}) | ({centre: 0.5 + shift} if shift else {})
            attrs = {**array.attrs, PLACES: places}
            arrays.append(replace(renamed(array, {dim: centre}), attrs=attrs))
    return with_arrays(file, arrays)


def place_in_cells(reading: FileContents) -> None:
    """Where staggered dimensions were brought onto one grid."""
    dims = {role: dim for dim, role in reading.roles.items()}
    for variable in reading.variables:
        if places := variable.array.attrs.get(PLACES):
            offset = tuple(places.get(dims[axis], 0.5) for axis in reading.space)
            variable.offsets, reading.place = (offset,) * len(variable.names), 0.5
    faces = [v.names[0] for v in reading.variables if v.array.name in ("U", "V", "W") and v.offsets]
    if len(faces) == len(reading.space):
        reading.vectors.setdefault("velocity", tuple(faces))
