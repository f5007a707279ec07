"""One mesh or grid from the pieces of a partitioned one, without ghosts or seams."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyvista as pv
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersCore import vtkAppendFilter

from pdeloom.base.errors import UsageError
from pdeloom.importers.snapshots.pieces import Piece
from pdeloom.importers.snapshots.point_order import SAME_PLACE, grid_of, order_like

# For "point" and "cell": where the index of each in the pieces' concatenated arrays.
Sources = dict[str, np.ndarray]


@dataclass(eq=False)
class JoinedDomain:
    """The joined mesh or grid, and where its values come from."""

    sources: Sources
    mesh: pv.UnstructuredGrid | None = None
    # Of a grid instead, for "point" and "cell". Its `sources` have the last axis fastest.
    coordinates: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def sources_like(self, other: "JoinedDomain") -> Sources:
        """In the order of `other`, for those of the points and cells that are the same as its."""
        if self.mesh is None or other.mesh is None:
            return self.sources if self.coordinates == other.coordinates else {}
        points = order_like(other.nodes, self.nodes)
        if points is None and self.nodes.shape == other.nodes.shape and self.mesh.n_cells:
            points = order_like(other.sided_nodes, self.sided_nodes)
        if points is None:
            return {}
        orders = {"point": points, "cell": order_like(other.centroids, self.centroids)}
        return {on: self.sources[on][order] for on, order in orders.items() if order is not None}

    @cached_property
    def nodes(self) -> np.ndarray:
        return np.array(self.mesh.points, float)  # type: ignore[union-attr]

    @cached_property
    def centroids(self) -> np.ndarray:
        return _centroids(self.mesh)

    @cached_property
    def sided_nodes(self) -> np.ndarray:
        """Each node, and the mean centroid of its cells, which tells a crack's sides apart."""
        corners, cells = _corners(self.mesh)
        sums = np.zeros_like(self.nodes)
        np.add.at(sums, corners, self.centroids[cells])
        counts = np.bincount(corners, minlength=len(sums)).clip(1)
        return np.column_stack([self.nodes, sums / counts[:, None]])


def joined(pieces: list[Piece], as_mesh: bool) -> JoinedDomain:
    """A grid if the pieces are structured and fill one along the axes, unless `as_mesh`."""
    shapes = [_bare(piece.shape) for piece in pieces]
    cells = np.flatnonzero(~np.concatenate([piece.ghosts("cell") for piece in pieces]))
    is_real = np.concatenate([*map(_in_real_cells, pieces, shapes)])
    is_ghost = np.concatenate([piece.ghosts("point") for piece in pieces])
    if not is_real.any():
        raise UsageError("all its cells are flagged as ghosts. Name the file of the whole mesh.")
    # Of the copies of a point, the first here gives the value.
    points = np.r_[np.flatnonzero(is_real & ~is_ghost), np.flatnonzero(is_real & is_ghost)]
    may_be_grid = not as_mesh and all(piece.is_structured for piece in pieces)
    if may_be_grid and (grid := _as_grid(shapes, {"point": points, "cell": cells})):
        return grid
    appender = vtkAppendFilter()
    appender.SetOutputPointsPrecision(appender.DOUBLE_PRECISION)
    for shape in shapes:
        appender.AddInputData(shape)
    appender.Update()
    mesh: Any = pv.wrap(appender.GetOutput()).copy()
    if not np.isfinite(mesh.points).all():
        raise UsageError("the coordinates of some of its points are not finite. Check the file.")
    source = np.arange(mesh.n_points)
    if len(pieces) == 1 and is_real.all() and len(cells) == mesh.n_cells:
        return JoinedDomain({"point": source, "cell": cells}, mesh)
    tolerance, numbers = _tolerance(mesh), np.arange(len(shapes))
    if len(shapes) > 1 and all(np.array_equal(one.points, shapes[0].points) for one in shapes):
        # Exodus's blocks share the file's nodes.
        source %= shapes[0].n_points
    else:
        owners = np.repeat(numbers, [shape.n_points for shape in shapes])
        source[points] = points[_first_copies(mesh.points[points], owners[points], tolerance)]
    if not mesh.n_cells:
        kept = np.unique(source[points])
        return JoinedDomain({"point": kept, "cell": cells}, _cloud(mesh.points[kept]))
    # Some solvers write their layer of ghost cells without flagging it.
    owners = np.repeat(numbers, [shape.n_cells for shape in shapes])
    cells = cells[np.unique(_first_copies(_centroids(mesh)[cells], owners[cells], tolerance))]
    return _merged(mesh, source, cells)


def _as_grid(shapes: list[Any], real: Sources) -> JoinedDomain | None:
    grid = JoinedDomain({})
    for on, kept in real.items():
        places = [(shape if on == "point" else shape.cell_centers()).points for shape in shapes]
        if not (found := grid_of(np.concatenate(places)[kept], repeats=len(shapes) > 1)):
            return None
        # Through text, so that a float32 0.01 stays 0.01.
        lines = {axis: line.astype(str).astype(float).tolist() for axis, line in found[0].items()}
        grid.coordinates[on], grid.sources[on] = lines, kept[found[1].ravel()]
    return grid


def _merged(mesh: Any, source: np.ndarray, cells: np.ndarray) -> JoinedDomain:
    """The mesh of these cells, in which `source` stands for each point."""
    mesh.point_data["source"] = source
    part = mesh.extract_cells(cells)
    kept, numbers = np.unique(part.point_data["source"], return_inverse=True)
    return JoinedDomain(
        {"point": kept, "cell": cells}, renumbered(part, numbers, mesh.points[kept])
    )


def renumbered(mesh: Any, numbers: np.ndarray, nodes: np.ndarray) -> pv.UnstructuredGrid:
    """Its cells on other `nodes`, among which each of its own has its number."""
    other = mesh.copy()
    other.clear_data()
    for lists in (other.GetCells(), other.GetPolyhedronFaces()):
        if lists is not None:
            corners = vtk_to_numpy(lists.GetConnectivityArray())
            corners[:] = numbers[corners]
    other.SetPoints(pv.vtk_points(nodes))
    return other


def _cloud(points: np.ndarray) -> pv.UnstructuredGrid:
    cloud = pv.UnstructuredGrid()
    cloud.SetPoints(pv.vtk_points(points))
    return cloud


def _first_copies(places: np.ndarray, owners: np.ndarray, tolerance: float) -> np.ndarray:
    """For each place, the first that lies there.

    Where one piece has several, as on a crack, the solver keeps them apart, and so does this.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    pairs = KDTree(places).query_pairs(tolerance, np.inf, output_type="ndarray").T
    graph = coo_array((np.ones(pairs.shape[1]), pairs), (len(places),) * 2)
    groups = connected_components(graph, directed=False)[1]
    is_apart = np.isin(groups, groups[pairs[0, owners[pairs[0]] == owners[pairs[1]]]])
    return np.where(is_apart, np.arange(len(places)), np.unique(groups, True)[1][groups])


def _tolerance(mesh: Any) -> float:
    """Rounding of the coordinates, but well within the thinnest cell."""
    corners, cells = _corners(mesh)
    starts = corners[np.searchsorted(cells, cells)]
    reach = np.abs(mesh.points[corners] - mesh.points[starts]).max(1)
    return min(SAME_PLACE * mesh.length, reach[reach > 0].min(initial=np.inf) / 10)


def _bare(shape: Any) -> Any:
    copy = pv.wrap(shape).copy(deep=False)
    copy.clear_data()
    return copy


def _in_real_cells(piece: Piece, shape: Any) -> np.ndarray:
    """Which points some cell holds that is no ghost."""
    if not (ghosts := piece.ghosts("cell")).any():
        return np.ones(shape.n_points, bool) if shape.n_cells else ~piece.ghosts("point")
    marked = shape.copy(deep=False)
    marked.cell_data["real"] = 1.0 - ghosts
    return np.asarray(marked.cell_data_to_point_data().point_data["real"]) > 0


def _corners(mesh: Any) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of all cells in a row, and the cell of each."""
    if not mesh.n_cells:
        return np.zeros(0, int), np.zeros(0, int)
    counts = np.diff(vtk_to_numpy(mesh.GetCells().GetOffsetsArray()))
    return mesh.cell_connectivity, np.repeat(np.arange(mesh.n_cells), counts)


def _centroids(mesh: Any) -> np.ndarray:
    corners, cells = _corners(mesh)
    sums = [np.bincount(cells, line[corners], mesh.n_cells) for line in np.array(mesh.points).T]
    return np.stack(sums, 1) / np.bincount(cells, minlength=mesh.n_cells).clip(1)[:, None]
