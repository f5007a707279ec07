"""Telling from their positions which points are the same, and whether they fill a grid."""

import math

import numpy as np

from pdeloom.base.errors import UsageError

# Printed coordinates of one place differ by rounding, up to this share of the extent.
SAME_PLACE = 1e-6


def grid_of(
    points: np.ndarray, repeats: bool = False
) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
    """Of points [point, axis] that fill a grid: its coordinates, and each node's point.

    The coordinates are named for the points' columns, of which a plane lacks one. With `repeats`
    a node may be listed several times, and the first counts.
    """
    if not np.isfinite(points).all():
        row = np.flatnonzero(~np.isfinite(points).all(1))[0]
        raise UsageError(f"the coordinates of point {row} are not finite. Check the file.")
    tolerance = SAME_PLACE * np.ptp(points, axis=0).astype(float)
    # The round-off across a plane is no axis.
    tolerance[tolerance < SAME_PLACE**2 * tolerance.max()] = np.inf
    lines = {axis: _lines(*both) for axis, *both in zip("xyz", points.T, tolerance, strict=False)}
    lines = {axis: line for axis, line in lines.items() if len(line[0]) > 1} or {"x": lines["x"]}
    shape = tuple(len(positions) for positions, _ in lines.values())
    if math.prod(shape) > len(points) or (math.prod(shape) < len(points) and not repeats):
        return None
    nodes = np.ravel_multi_index([index for _, index in lines.values()], shape)
    found, firsts = np.unique(nodes, return_index=True)
    if len(found) < math.prod(shape):
        return None
    return {axis: positions for axis, (positions, _) in lines.items()}, firsts.reshape(shape)


def order_like(wanted: np.ndarray, points: np.ndarray) -> np.ndarray | None:
    """The order of `points` that lists them as `wanted` does, if they are the same places."""
    if wanted.shape != points.shape:
        return None
    if np.array_equal(wanted, points):
        return np.arange(len(points))
    tolerance = SAME_PLACE * np.ptp(wanted, axis=0).max()
    # Most other meshes fail here, for far less than a search costs.
    if not np.abs(wanted.mean(0) - points.mean(0)).max() <= tolerance:
        return None
    from scipy.spatial import KDTree

    distances, order = KDTree(points).query(wanted, p=np.inf)
    return order if distances.max() <= tolerance and len(np.unique(order)) == len(order) else None


def _lines(values: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The distinct positions, and which of them each value is."""
    distinct = np.unique(values)
    positions = distinct[np.r_[True, np.diff(distinct) > tolerance]]
    return positions, np.searchsorted(positions, values, "right") - 1
