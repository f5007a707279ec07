"""Recognising a list of points as a full grid."""

import math
from dataclasses import replace

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.importers.arrays import Array, Box
from pdeloom.importers.reading import refuse_3d, refuse_mesh

# Printed coordinates of one grid line differ by rounding, up to this share of the extent.
_SAME_LINE = 1e-6


def grid_of(points: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Of points [point, axis]: the coordinates, and each grid node's point as [x(, y)]."""
    if not np.isfinite(points).all():
        row = np.flatnonzero(~np.isfinite(points).all(1))[0]
        raise UsageError(f"the coordinates of point {row} are not finite. Check the file.")
    lines = [_lines(column) for column in points.T.astype(float)]
    # A plane cut out of a 3D model still has three columns.
    lines = [line for line in lines if len(line[0]) > 1] or lines[:1]
    if len(lines) > 2:
        refuse_3d(f"a list of {len(points)} points with {len(lines)} coordinates each")
    shape = tuple(len(positions) for positions, _ in lines)
    nodes = np.ravel_multi_index([index for _, index in lines], shape)
    if math.prod(shape) != len(points) or len(np.unique(nodes)) != len(points):
        sizes = " x ".join(map(str, shape))
        refuse_mesh(f"its {len(points)} points do not fill the {sizes} lines that they lie on")
    coordinates = {axis: positions for axis, (positions, _) in zip("xy", lines, strict=False)}
    return coordinates, np.argsort(nodes).reshape(shape)


def on_grid(array: Array, axis: int, point_of_node: np.ndarray) -> Array:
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
