"""Recognising a list of points as a full grid, or as a mesh."""

from dataclasses import replace

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.mesh import Mesh
from pdeloom.importers.arrays import Array, Box
from pdeloom.importers.formats.contents import FileContents
from pdeloom.importers.snapshots.point_order import grid_of

POINT_NAMES = (
    "points",
    "nodes",
    "vertices",
    "coords",
    "coordinates",
    "pos",
    "mesh_pos",
    "xy",
    "xyz",
)
CELL_NAMES = ("cells", "elements", "triangles", "tetrahedra", "faces", "connectivity")


def cells_in(array: Array, points: int) -> np.ndarray:
    """[cell, corner] counted from 0, whether the file counts from 0 or, as MATLAB does, from 1."""
    cells = array.whole()
    if cells.ndim != 2 or cells.dtype.kind == "c" or (np.nan_to_num(cells) % 1).any():
        raise UsageError(
            f"'{array.name}' of shape {array.shape} holds no cells, which are [cell, corner] and "
            "whole numbers. Name them with --cells, or pass --ignore for that array."
        )
    cells = np.nan_to_num(cells if cells.shape[1] <= max(8, len(cells)) else cells.T, nan=-1)
    return cells.astype(int) - int(cells.max() == points and 0 not in cells)


class PointLayout:
    """Listed points as a grid if they fill one and have no cells, and else as a mesh."""

    def __init__(self, points: np.ndarray, cells: np.ndarray | None = None) -> None:
        grid = grid_of(points.astype(float)) if cells is None else None
        self._meshes = [] if grid else [Mesh.of(points, cells)]
        # A plane cut out of a 3D model has any two of its axes.
        self._coordinates = dict(zip("xyz", grid[0].values(), strict=False)) if grid else {}
        self._point_of_node = grid[1] if grid else None
        self.axes = tuple(self._coordinates) or ("x",)
        self.dimensions = len(self._meshes[0].axes if self._meshes else self.axes)

    def arranged(self, array: Array, axis: int) -> Array:
        return array if self._point_of_node is None else _on_grid(array, axis, self._point_of_node)

    def placed(self, reading: FileContents) -> FileContents:
        reading.coordinates = self._coordinates
        return reading.lay_on(self._meshes) if self._meshes else reading


def _on_grid(array: Array, axis: int, point_of_node: np.ndarray) -> Array:
    """The array with its axis of points unfolded into x(, y)."""
    after = axis + point_of_node.ndim

    def fetch(box: Box) -> np.ndarray:
        values = array.read(*box[:axis], slice(None), *box[after:])
        return values.take(point_of_node[box[axis:after]], axis)

    shape = (*array.shape[:axis], *point_of_node.shape, *array.shape[axis + 1 :])
    return replace(array, shape=shape, fetch=fetch, chunks=None, dims=())
