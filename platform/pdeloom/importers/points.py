"""Recognising a list of points as a full grid, or as a mesh."""

import math
from dataclasses import replace

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.mesh import Mesh
from pdeloom.importers.arrays import Array, Box
from pdeloom.importers.reading import Reading

# Printed coordinates of one grid line differ by rounding, up to this share of the extent.
_SAME_LINE = 1e-6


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


def grid_of(points: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
    """Of points [point, axis] that fill a grid: its coordinates, and each node's point."""
    if not np.isfinite(points).all():
        row = np.flatnonzero(~np.isfinite(points).all(1))[0]
        raise UsageError(f"the coordinates of point {row} are not finite. Check the file.")
    lines = [_lines(column) for column in points.T.astype(float)]
    # A plane cut out of a 3D model still has three columns.
    lines = [line for line in lines if len(line[0]) > 1] or lines[:1]
    shape = tuple(len(positions) for positions, _ in lines)
    if math.prod(shape) != len(points):
        return None
    nodes = np.ravel_multi_index([index for _, index in lines], shape)
    if len(np.unique(nodes)) != len(points):
        return None
    coordinates = {axis: positions for axis, (positions, _) in zip("xyz", lines, strict=False)}
    return coordinates, np.argsort(nodes).reshape(shape)


class Layout:
    """Listed points as a grid if they fill one and have no cells, and else as a mesh."""

    def __init__(self, points: np.ndarray, cells: np.ndarray | None = None) -> None:
        grid = grid_of(points) if cells is None else None
        self._meshes = [] if grid else [Mesh.of(points, cells)]
        self._coordinates, self._point_of_node = grid[0] if grid else {}, grid[1] if grid else None
        self.axes = tuple(self._coordinates) or ("x",)
        self.dimensions = len(self._meshes[0].axes if self._meshes else self.axes)

    def arranged(self, array: Array, axis: int) -> Array:
        return array if self._point_of_node is None else _on_grid(array, axis, self._point_of_node)

    def placed(self, reading: Reading) -> Reading:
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


def _lines(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct positions, and which of them each value is."""
    distinct, index = np.unique(values, return_inverse=True)
    starts = np.r_[True, np.diff(distinct) > _SAME_LINE * np.ptp(distinct)]
    return distinct[starts], (np.cumsum(starts) - 1)[index]
