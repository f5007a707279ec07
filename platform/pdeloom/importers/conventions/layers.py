"""Vertical levels: a third axis of space, or a field for each level, named by its value."""

import math
from dataclasses import replace

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import FileLevels
from pdeloom.importers.arrays import Container
from pdeloom.importers.conventions.editing import selected, with_arrays
from pdeloom.importers.conventions.roles import fields_in, is_level, lengths_in, line_of, roles_in
from pdeloom.importers.formats.contents import MAX_FIELDS, FileContents
from pdeloom.importers.options import ImportOptions

# A volume of more levels than this is worth more than the surface fields beside it.
_FEW_LEVELS = 16


def with_layers(file: Container, options: ImportOptions) -> Container:
    """Levels become fields where nothing makes them an axis, or surface fields go with them."""
    roles, lengths = roles_in(file, options), lengths_in(file)
    fields = fields_in(file, options, roles)
    used = [dim for dim in lengths if lengths[dim] > 1 and any(dim in a.dims for a in fields)]
    upright = [dim for dim in used if roles[dim] == "z"]
    levels = [dim for dim in used if roles[dim] in (None, "field") and is_level(file, dim)]
    counts = [math.prod(lengths[d] for d in a.dims if d in upright + levels) for a in fields]
    flat = counts.count(1)
    if not {"x", "y"} <= {roles[dim] for dim in used} or "z" in options.axes:
        as_fields = False
    elif options.model:
        as_fields = options.model.grid.ndim < 3
    elif options.key or options.axes:
        as_fields = bool(flat or levels or options.axes)
    else:
        is_thin = max(counts) <= _FEW_LEVELS and "z" not in map(str.lower, upright)
        is_wanted = levels or (flat and (is_thin or 2 * flat > len(counts)))
        as_fields = bool(is_wanted) and sum(counts) <= MAX_FIELDS
    layers = (*levels, *upright * as_fields)
    for dim in (dim for dim in upright if dim not in layers and line_of(file, dim)):
        values = file.arrays[dim].whole()
        if len({*np.sign(np.diff(values.astype(float)))}) > 1:
            along = [array for array in file.arrays.values() if dim in array.dims]
            file = with_arrays(file, [selected(a, dim, np.argsort(values)) for a in along])
    if not layers:
        return file
    listed = " and ".join(f"'{dim}'" for dim in layers)
    return with_arrays(replace(file, layers=layers), [], f"Each level of {listed} is a field.")


def name_levels(file: Container, reading: FileContents, options: ImportOptions) -> None:
    """A field on a level is named by that level's value, so that files agree in any order."""
    known = options.model.field_names if options.model else ()
    for dim in file.layers:
        layered = [
            v
            for v in reading.variables
            if v.length("field") > 1
            and [d for d in v.array.dims if reading.roles.get(d) == "field"] == [dim]
        ]
        if not layered:
            continue
        line = line_of(file, dim)
        values = np.arange(layered[0].length("field")) if line is None else file[dim].whole()
        levels = FileLevels(
            name=dim,
            values=tuple(float(str(value)) for value in values),
            units=(line.text("units") or None) if line else None,
            arrays=tuple(variable.array.name for variable in layered),
        )
        for variable in layered:
            names = levels.fields_of(variable.array.name)
            # A model may know them by their positions.
            if not set(variable.names) <= set(known) or set(names) <= set(known):
                variable.names = names
        reading.file_levels += (levels,)
        if {"u", "v"} <= set(levels.arrays):
            pairs = zip(*map(levels.fields_of, ("velocity", "u", "v")), strict=True)
            reading.vectors |= {vector: tuple(parts) for vector, *parts in pairs}
    has = {name for variable in reading.variables for name in variable.names}
    for levels in options.model.file_levels if options.model else ():
        stems = [array for array in levels.arrays if array in file]
        for name in (n for a in stems for n in levels.fields_of(a) if n in known and n not in has):
            raise UsageError(f"it has no '{levels.name}' for the model's field '{name}'. Add it.")
