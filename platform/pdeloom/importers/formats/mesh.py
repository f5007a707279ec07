"""Values on a mesh: what VTK has read, UGRID NetCDF, and arrays with `--points`."""

from dataclasses import replace

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import AXES
from pdeloom.fields.mesh import Mesh
from pdeloom.importers.arrays import Array, Container
from pdeloom.importers.formats import matching, named
from pdeloom.importers.leftovers import LEFT_OUT
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.points import CELL_NAMES, POINT_NAMES, cells_in
from pdeloom.importers.reading import Reading, Variable, refuse_steady


def read(file: Container, options: ImportOptions) -> list[Reading]:
    if file.kind == "vtk":
        return [_of_vtk(file, options)]
    topologies = [a for a in file.arrays.values() if a.text("cf_role") == "mesh_topology"]
    if topologies and not options.points:
        highest = max(topologies, key=lambda array: array.text("topology_dimension"))
        return [_of_ugrid(file, highest, options)]
    return [_as_told(file, options)] if options.points or "point" in options.axes else []


def _of_vtk(file: Container, options: ImportOptions) -> Reading:
    """Arrays are [time, point or cell, component], and say whether they change."""
    facts, model = file.attrs[""], options.model
    named_ones = [*options.key, *options.wanted_inputs]
    arrays = [file[key] for key in options.key] or [
        a for a in file.arrays.values() if a.attrs["changes"] or not a.attrs["is_idle"]
    ]
    if not arrays:
        raise UsageError("it holds a mesh, and no values on it. Check the file.")
    if model and len(known := [a for a in arrays if _names_of(a)[0] in model.field_names]):
        arrays = known + [array for array in arrays if array not in known]
        where = known[0].dims[1]
    else:
        where = max(arrays, key=lambda a: (a.attrs["changes"], a.dims[1] == "point")).dims[1]
    beside = [a for a in file.arrays.values() if {a.name, *_names_of(a)} & {*named_ones}]
    arrays = list(dict.fromkeys([*arrays, *beside]))
    if apart := [a for a in arrays if a.dims[1] != where and a in beside]:
        raise UsageError(
            f"'{apart[0].name}' lies on {apart[0].dims[1]}s, and other arrays on {where}s. Choose "
            "those of one kind with --key."
        )
    kept = [array for array in arrays if array.dims[1] == where]
    reading = Reading(facts["format"], [_variable(array) for array in kept], facts["times"])
    reading.notes += facts["notes"]
    if left := [
        a.name for a in file.arrays.values() if a not in kept and a.name not in options.ignore
    ]:
        reading.notes.append(
            f"{LEFT_OUT}: {', '.join(left[:8])}, as numbering, as uniform, or as not on the "
            f"{where}s. Choose arrays with --key."
        )
    file.taken |= file.arrays.keys()
    if not options.key and any(array.attrs["changes"] for array in kept):
        reading.inputs = tuple(array.name for array in kept if not array.attrs["changes"])
    return reading.lay_on([facts["mesh"](where == "cell")])


def _names_of(array: Array) -> tuple[str, ...]:
    count = array.shape[2]
    parts = AXES if count <= 3 else range(count)
    return (array.name,) if count == 1 else tuple(f"{array.name}_{part}" for part in parts)[:count]


def _variable(array: Array) -> Variable:
    vector = array.name if array.shape[2] in (2, 3) else None
    return Variable(array, ("time", "x", "field"), _names_of(array), vector=vector)


def _of_ugrid(file: Container, topology: Array, options: ImportOptions) -> Reading:
    lines = [file[name] for name in topology.text("node_coordinates").split()]
    kind = "edge" if topology.text("topology_dimension") == "1" else "face"
    if not lines or not (name := topology.text(f"{kind}_node_connectivity")):
        raise UsageError(f"'{topology.name}' names no nodes or no {kind}s. Check the file.")
    linked = file[name]
    cell_dim = topology.text(f"{kind}_dimension") or linked.dims[0]
    cells = np.moveaxis(linked.whole().astype(float), linked.dims.index(cell_dim), 0)
    cells = np.nan_to_num(cells - int(linked.attrs.get("start_index", 0)), nan=-1)
    described = {word for value in topology.attrs.values() for word in str(value).split()}
    described |= {a.name for a in file.arrays.values() if a.text("cf_role")}
    rest, dims = _without(file, described), (lines[0].dims[0], cell_dim)
    wanted = options.key or (options.model.field_names if options.model else ())
    on_mesh = [a for a in rest.arrays.values() if {*a.dims} & {*dims} and not a.is_coordinate]
    if not on_mesh:
        refuse_steady("it holds a mesh, and no values on its nodes or faces")
    main = max(on_mesh, key=lambda array: (array.name in wanted, len(array.dims), array.size))
    on_cells = dims[0] not in main.dims
    (reading,) = named.read(rest, _along_x(options), dims[on_cells])
    mesh = Mesh.of(np.stack([line.whole() for line in lines], 1), cells, on_cells)
    return replace(reading, format="UGRID").lay_on([mesh])


def _as_told(file: Container, options: ImportOptions) -> Reading:
    found = [name for name in file.arrays if name.rpartition("/")[2].lower() in POINT_NAMES]
    keys = options.points or found[:1] or [axis for axis in AXES if axis in file]
    if not keys:
        raise UsageError(
            "nothing says where its points lie. Name the array [point, dimension] with --points. "
            f"It holds {file.listing()}."
        )
    parts = [file[key].whole() for key in keys]
    if len({part.squeeze().shape for part in parts}) > 1:
        raise UsageError(f"--points: {' and '.join(keys)} differ in shape. Name one for each axis.")
    is_list = len(parts) > 1 or parts[0].squeeze().ndim == 1
    points = np.stack([part.squeeze() for part in parts], -1) if is_list else parts[0]
    points = points.mT if points.shape[-2] <= 3 < points.shape[-1] else points
    if points.ndim > 3 or points.shape[-1] > 3 or points.dtype.kind not in "iuf":
        raise UsageError(
            f"--points: '{keys[0]}' has shape {parts[0].shape}, and coordinates are [point, "
            "dimension] with up to three dimensions, or [sample, point, dimension]."
        )
    listed = (name for name in file.arrays if name.rpartition("/")[2].lower() in CELL_NAMES)
    linked = options.cells or next((name for name in listed if name not in options.ignore), None)
    cells = cells_in(file[linked], points.shape[-2]) if linked else None
    count, rest = points.shape[-2], _without(file, {*keys, linked or ""})
    holders = [file[key] for key in options.key] or [
        a for a in rest.arrays.values() if count in a.shape and a.name not in options.wanted_inputs
    ]
    if not holders:
        raise UsageError(f"no array has an axis of {count} points. It holds {file.listing()}.")
    main = max(holders, key=lambda array: array.size)
    if main.dims and count in main.shape:
        (reading,) = named.read(rest, _along_x(options), main.dims[main.shape.index(count)])
    elif "point" not in options.axes:
        raise UsageError(
            f"'{main.name}' has shape {main.shape}. Say which axis counts its {count} points with "
            "--axes, as in time,point or sample,time,point."
        )
    else:
        keys = options.key or [array.name for array in holders if array.shape == main.shape]
        (reading,) = matching.read(rest, _along_x(options).replace(key=keys))
    each = points.reshape(-1, *points.shape[-2:])
    return replace(reading, format="points").lay_on([Mesh.of(one, cells) for one in each])


def _without(file: Container, names: set[str]) -> Container:
    file.taken |= names
    return replace(file, arrays={k: array for k, array in file.arrays.items() if k not in names})


def _along_x(options: ImportOptions) -> ImportOptions:
    return options.replace(axes=["x" if axis == "point" else axis for axis in options.axes])
