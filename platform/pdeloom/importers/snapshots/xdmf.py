"""The snapshots of an XDMF file. VTK's reader misreads or crashes on most writers' layouts."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

from pdeloom.base.errors import UsageError
from pdeloom.importers.snapshots.pieces import Piece, Snapshot, check_size
from pdeloom.importers.snapshots.xdmf_items import Document, Element, dimensions, setting

# By XDMF's number for a kind of cell: VTK's number, its nodes (0 if each cell says), its names.
_CELLS = {
    1: (2, 0, "polyvertex"),
    2: (4, 0, "polyline"),
    3: (7, 0, "polygon"),
    4: (5, 3, "triangle"),
    5: (9, 4, "quadrilateral"),
    6: (10, 4, "tetrahedron"),
    7: (14, 5, "pyramid"),
    8: (13, 6, "wedge"),
    9: (12, 8, "hexahedron"),
    34: (21, 3, "edge_3"),
    35: (28, 9, "quadrilateral_9 quad_9"),
    36: (22, 6, "triangle_6 tri_6"),
    37: (23, 8, "quadrilateral_8 quad_8"),
    38: (24, 10, "tetrahedron_10 tet_10"),
    39: (27, 13, "pyramid_13"),
    40: (26, 15, "wedge_15"),
    41: (32, 18, "wedge_18"),
    48: (25, 20, "hexahedron_20 hex_20"),
    49: (33, 24, "hexahedron_24 hex_24"),
    50: (29, 27, "hexahedron_27 hex_27"),
}
_TENSORS = {("tensor6", 6): "xx xy xz yy yz zz", ("tensor", 9): "xx xy xz yx yy yz zx zy zz"}
_SIMPLEX_DIMENSIONS = {"interval": 1, "triangle": 2, "tetrahedron": 3}
_MAX_NESTING = 16


def xdmf_snapshots(file: Path, notes: list[str]) -> list[Snapshot]:
    document, grids = Document(file), defaultdict(list)
    for domain in document.children(document.root, "Domain"):
        for time, grid in _grids(document, domain, None):
            # A grid without values is a mesh that the others include.
            if document.children(grid, "Attribute"):
                grids[time].append(grid)
    if not grids:
        raise UsageError("it holds a mesh, and no values on it. Name the file of the values.")
    shape_of = lru_cache(64)(partial(_shape, document))

    def piece_of(grid: Element) -> Piece:
        topology, geometry = (document.children(grid, tag) for tag in ("Topology", "Geometry"))
        if not topology or not geometry:
            raise UsageError(f"its grid '{grid.get('Name')}' has no mesh. Include one in it.")
        piece = Piece(shape_of(topology[0], geometry[0]))
        for attribute in document.children(grid, "Attribute"):
            _add(document, attribute, piece, notes)
        return piece

    timeless = [piece_of(grid) for grid in grids.pop(None, ())]

    def read(time: float) -> list[Piece]:
        pieces = [piece_of(grid) for grid in grids[time]]
        meshes = {piece.digest for piece in pieces}
        for _, name in (key for one in timeless if one.digest not in meshes for key in one.arrays):
            notes.append(f"Left out: {name}, which lies on another mesh.")
        return pieces + [piece for piece in timeless if piece.digest in meshes]

    return [(time, partial(read, time)) for time in sorted(grids)] or [(None, lambda: timeless)]


def _grids(
    document: Document, parent: Element, time: float | None, depth: int = 0
) -> Iterator[tuple[Any, Element]]:
    """Those that hold no others, each with its time."""
    if depth > _MAX_NESTING:
        raise UsageError(f"its grids are nested over {_MAX_NESTING} deep. Check for a loop.")
    inner = document.children(parent, "Grid")
    is_temporal = setting(parent, "CollectionType") == "temporal"
    listed = _times(document, parent, len(inner)) or range(len(inner)) if is_temporal else ()
    for number, grid in enumerate(inner):
        own = listed[number] if is_temporal else time
        if setting(grid, "CollectionType") != "temporal":
            own = next(iter(_times(document, grid, 1)), own)
        if document.children(grid, "Grid"):
            yield from _grids(document, grid, own, depth + 1)
        else:
            yield own, grid


def _times(document: Document, grid: Element, count: int) -> list[float]:
    for time in document.children(grid, "Time")[:1]:
        if time.get("Value"):
            return [float(time.get("Value"))] * (count == 1)
        values = document.values(document.children(time, "DataItem")[0]).ravel()
        if setting(time, "TimeType", "Type") == "hyperslab":
            values = values[0] + values[1] * np.arange(count)
        return values.astype(float).tolist()
    return []


def _shape(document: Document, topology: Element, geometry: Element) -> Any:
    kind, form = (
        setting(topology, "TopologyType", "Type"),
        setting(geometry, "GeometryType", "Type"),
    )
    parts = [document.values(item).ravel() for item in document.children(geometry, "DataItem")]
    # A structured mesh lists its axes from the slowest, which is z.
    sizes = (*dimensions(topology)[::-1], 1, 1)[:3]
    check_size(math.prod(sizes) if kind.endswith("mesh") else 0)
    if form.startswith("origin"):
        origin, spacing = (part[::-1] for part in parts)
        parts = [o + h * np.arange(n) for o, h, n in zip(origin, spacing, sizes, strict=False)]
    if form.startswith(("origin", "vx")):
        return pv.RectilinearGrid(*(part.astype(float) for part in parts))
    points = np.stack(parts, 1) if len(parts) > 1 else parts[0].reshape(-1, len(form or "xyz"))
    points = np.pad(points.astype(float), [(0, 0), (0, 3 - points.shape[1])])
    if kind.endswith("smesh"):
        curved = pv.StructuredGrid()
        curved.points, curved.dimensions = points, sizes
        return curved
    items = document.children(topology, "DataItem")
    listed = document.values(items[0]).ravel().astype(int) if items else np.arange(len(points))
    cells, types = _mixed(listed) if kind == "mixed" else _uniform(listed, kind, topology)
    mesh = pv.UnstructuredGrid(cells, types, points)
    if not 0 <= mesh.cell_connectivity.min() <= mesh.cell_connectivity.max() < len(points):
        raise UsageError(f"its cells name points beyond its {len(points)}. Check the file.")
    return mesh


def _uniform(listed: np.ndarray, kind: str, topology: Element) -> tuple[np.ndarray, np.ndarray]:
    for number, nodes, _ in (cell for cell in _CELLS.values() if kind in cell[2].split()):
        nodes = nodes or int(topology.get("NodesPerElement", 2 if kind == "polyline" else 1))
        corners = listed.reshape(-1, nodes) - int(setting(topology, "BaseOffset", "Offset") or 0)
        return np.insert(corners, 0, nodes, 1).ravel(), np.full(len(corners), number, "u1")
    raise UsageError(f"its cells are of the kind '{kind}'. Save linear or quadratic ones.")


def _mixed(listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells, types, at, numbers = [], [], 0, listed.tolist()
    while at < len(numbers):
        if numbers[at] not in _CELLS:
            raise UsageError(f"it has cells of XDMF's kind {numbers[at]}. Save it as .vtu instead.")
        kind, nodes, _ = _CELLS[numbers[at]]
        nodes, at = (nodes, at + 1) if nodes else (max(1, numbers[at + 1]), at + 2)
        cells += [nodes, *numbers[at : at + nodes]]
        types.append(kind)
        at += nodes
    return np.array(cells), np.array(types, "u1")


def _add(document: Document, attribute: Element, piece: Piece, notes: list[str]) -> None:
    name, items = attribute.get("Name", "unnamed"), document.children(attribute, "DataItem")
    on = {"": "point", "node": "point", "cell": "cell"}.get(setting(attribute, "Center"))
    if setting(attribute, "ItemType") == "finiteelementfunction":
        dofs, vector = (document.values(item).ravel() for item in items[:2])
        on, values = _of_function(attribute, vector[dofs], piece.shape, notes)
    elif on is None:
        notes.append(f"Left out: {name}, which lies neither on the nodes nor on the cells.")
        return
    else:
        values = document.values(items[0])
    count = piece.shape.n_points if on == "point" else piece.shape.n_cells
    if values.size % count or not values.size:
        raise UsageError(f"'{name}' has {values.size} values for {count} {on}s. Check the file.")
    piece.arrays[on, name] = values = values.reshape(count, -1)
    if names := _TENSORS.get((setting(attribute, "AttributeType", "Type"), values.shape[1])):
        piece.components[on, name] = names.split()


def _of_function(
    attribute: Element, by_cell: np.ndarray, mesh: Any, notes: list[str]
) -> tuple[str, np.ndarray]:
    """Of a FEniCS checkpoint, which lists each cell's values by component, the corners' first."""
    name, family = attribute.get("Name"), setting(attribute, "ElementFamily")
    degree, cell = int(attribute.get("ElementDegree", 1)), setting(attribute, "ElementCell")
    if family in ("dg", "dq") and not degree:
        return "cell", by_cell
    if cell not in _SIMPLEX_DIMENSIONS or (family != "cg" and (family, degree) != ("dg", 1)):
        raise UsageError(
            f"'{name}' is a function of {family.upper()} elements of degree {degree} on {cell}s. "
            "Interpolate it to linear or constant elements, or save it with XDMFFile.write."
        )
    rank = _SIMPLEX_DIMENSIONS[cell]
    by_cell = by_cell.reshape(mesh.n_cells, -1, math.comb(degree + rank, rank))
    if family == "dg":
        notes.append(f"'{name}' is discontinuous, and is read as its mean over each cell.")
        return "cell", by_cell.mean(2)
    if degree > 1:
        notes.append(f"'{name}' is of degree {degree}, and is read at the cells' corners.")
    values = np.full((mesh.n_points, by_cell.shape[1]), np.nan)
    corners = mesh.cell_connectivity.reshape(mesh.n_cells, -1)[:, : rank + 1]
    values[corners] = at_corners = by_cell[..., : rank + 1].mT
    if not np.array_equal(values[corners], at_corners, equal_nan=True):
        raise UsageError(f"the cells of '{name}' disagree at their corners. Check the file.")
    return "point", values
