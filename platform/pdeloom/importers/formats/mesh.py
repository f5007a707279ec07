"""Values on a mesh: UGRID NetCDF, and arrays with `--points`."""

from dataclasses import replace

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.mesh import Mesh
from pdeloom.importers.arrays import Array, Container
from pdeloom.importers.formats import named, point_arrays
from pdeloom.importers.formats.contents import FileContents
from pdeloom.importers.formats.points import CELL_NAMES, POINT_NAMES
from pdeloom.importers.options import ImportOptions, role_of


def read(file: Container, options: ImportOptions) -> list[FileContents]:
    if (topologies := _topologies(file)) and not options.points:
        highest = max(topologies, key=lambda array: array.text("topology_dimension"))
        return [_of_ugrid(file, highest, options)]
    return [point_arrays.read(file, options)] if options.points or "point" in options.axes else []


def is_bare_mesh(file: Container) -> bool:
    """Whether it holds a mesh for the values of other files: UGRID's, or points and cells."""
    if topologies := _topologies(file):
        # Of a mesh's own arrays, only its tables of nodes have several axes.
        described = _described_by(file, topologies)
        rest = (array for name, array in file.arrays.items() if name not in described)
        return all(array.rank <= 1 or array.is_coordinate for array in rest) and not any(
            role_of(dim) == "time" for array in file.arrays.values() for dim in array.dims
        )
    names = {name.rpartition("/")[2].lower() for name in file.arrays}
    return bool(names & {*POINT_NAMES}) and names <= {*POINT_NAMES, *CELL_NAMES}


def _topologies(file: Container) -> list[Array]:
    return [array for array in file.arrays.values() if array.text("cf_role") == "mesh_topology"]


def _described_by(file: Container, topologies: list[Array]) -> set[str]:
    named = {
        word for one in topologies for text in one.attrs.values() for word in str(text).split()
    }
    return named | {array.name for array in file.arrays.values() if array.text("cf_role")}


def _of_ugrid(file: Container, topology: Array, options: ImportOptions) -> FileContents:
    lines = [file[name] for name in topology.text("node_coordinates").split()]
    kind = "edge" if topology.text("topology_dimension") == "1" else "face"
    if not lines or not (name := topology.text(f"{kind}_node_connectivity")):
        raise UsageError(f"'{topology.name}' names no nodes or no {kind}s. Check the file.")
    linked = file[name]
    cell_dim = topology.text(f"{kind}_dimension") or linked.dims[0]
    cells = np.moveaxis(linked.whole().astype(float), linked.dims.index(cell_dim), 0)
    cells = np.nan_to_num(cells - int(linked.attrs.get("start_index", 0)), nan=-1)
    rest = point_arrays.without(file, _described_by(file, [topology]))
    own = ((lines[0].dims[0], lines[0].size), (cell_dim, len(cells)))
    dims = tuple(_dimension_in(rest, *one) for one in own)
    wanted = options.key or (options.model.field_names if options.model else ())
    on_mesh = [a for a in rest.arrays.values() if {*a.dims} & {*dims} and not a.is_coordinate]
    if not on_mesh:
        raise UsageError(
            f"it holds a mesh, and no values on its {lines[0].size} nodes or {len(cells)} {kind}s. "
            "If they are in other files, name those and this one together, or their folder."
        )
    main = max(on_mesh, key=lambda array: (array.name in wanted, len(array.dims), array.size))
    on_cells = dims[0] not in main.dims
    (reading,) = named.read(rest, point_arrays.along_x(options), dims[on_cells])
    mesh = Mesh.of(np.stack([line.whole() for line in lines], 1), cells, on_cells)
    return replace(reading, format="UGRID").lay_on([mesh])


def _dimension_in(values: Container, name: str, length: int) -> str:
    """A file of values may have its own name for the nodes or faces of its mesh's file."""
    largest_first = sorted(values.arrays.values(), key=lambda array: -array.size)
    sizes = [pair for array in largest_first for pair in zip(array.dims, array.shape, strict=False)]
    alike = [dim for dim, size in sizes if size == length and role_of(dim) in (None, "point")]
    is_used = any(array.rank > 1 and name in array.dims for array in largest_first)
    return alike[0] if alike and not is_used else name
