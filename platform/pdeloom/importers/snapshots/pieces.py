"""What a reader gives for one time: pieces of a mesh, each with its values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from xxhash import xxh3_128

from pdeloom.base.errors import UsageError
from pdeloom.importers.snapshots.scratch import Key

# By where they lie: the arrays that flag ghosts, and the bits that do. VTK's bits are for
# duplicate and hidden points, and for duplicate, refined and hidden cells.
_GHOST_NAMES = ("vtkGhostType", "vtkGhostLevels", "avtGhostZones")
_GHOST_BITS = {"point": 1 | 2, "cell": 1 | 8 | 32}
# One field on as many fills the largest frame, of 1 GiB.
_MAX_POINTS = 1 << 28


@dataclass(eq=False)
class Piece:
    # A VTK dataset, of which only the points and cells count.
    shape: Any
    # Each [point or cell, component].
    arrays: dict[Key, np.ndarray] = field(default_factory=dict)
    components: dict[Key, list[str]] = field(default_factory=dict)
    time: float | None = None

    @classmethod
    def of(cls, data: Any) -> "Piece":
        """With the numeric arrays of a VTK dataset, and the time that it states."""
        check_size(data.GetNumberOfPoints())
        piece = cls(data)
        for on, holder in (("point", data.GetPointData()), ("cell", data.GetCellData())):
            for array in filter(None, map(holder.GetArray, range(holder.GetNumberOfArrays()))):
                key, count = (on, array.GetName() or "unnamed"), array.GetNumberOfComponents()
                piece.arrays[key] = vtk_to_numpy(array).reshape(-1, count)
                if all(names := [array.GetComponentName(n) for n in range(count)]):
                    piece.components[key] = names
        stamps = map(data.GetFieldData().GetArray, ("TimeValue", "TIME", "Time", "time"))
        piece.time = next((s.GetTuple1(0) for s in stamps if s and s.GetNumberOfValues()), None)
        return piece

    @property
    def is_structured(self) -> bool:
        return hasattr(self.shape, "GetExtent")

    def ghosts(self, on: str) -> np.ndarray:
        """Which points or cells are copies of another piece's, or are hidden."""
        for name in (name for name in _GHOST_NAMES if (on, name) in self.arrays):
            bits = _GHOST_BITS[on] if name == "vtkGhostType" else -1
            return self.arrays[on, name][:, 0].astype(int) & bits != 0
        count = self.shape.GetNumberOfPoints() if on == "point" else self.shape.GetNumberOfCells()
        return np.zeros(count, bool)

    @property
    def fields(self) -> list[Key]:
        return [key for key in self.arrays if key[1] not in _GHOST_NAMES]

    @cached_property
    def digest(self) -> bytes:
        """Of its points and cells, in their order, and of which are ghosts."""
        found = xxh3_128()
        for part in (*_structure(self.shape), self.ghosts("point"), self.ghosts("cell")):
            found.update(np.ascontiguousarray(part).data)
        return found.digest()


# A time, if the series states it, and a call that reads its pieces.
Snapshot = tuple[float | None, Callable[[], list[Piece]]]


def check_size(points: int) -> None:
    """A few bytes can describe a grid of any size."""
    if points > _MAX_POINTS:
        raise UsageError(f"its {points:,} points are over the limit of 2^28. Save it coarser.")


def pieces_in(data: Any) -> list[Piece]:
    """Of a VTK dataset, or of all those in a composite one."""
    if data is None or not data.IsA("vtkCompositeDataSet"):
        return [Piece.of(data)] if data is not None and data.IsA("vtkDataSet") else []
    found, blocks = [], data.NewIterator()
    blocks.InitTraversal()
    while not blocks.IsDoneWithTraversal():
        found += pieces_in(blocks.GetCurrentDataObject())
        blocks.GoToNextItem()
    return found


def _structure(shape: Any) -> Iterator[Any]:
    if hasattr(shape, "GetExtent"):
        yield shape.GetExtent()
    if shape.IsA("vtkImageData"):
        yield (*shape.GetOrigin(), *shape.GetSpacing(), *shape.GetDirectionMatrix().GetData())
    elif shape.IsA("vtkRectilinearGrid"):
        yield from (vtk_to_numpy(getattr(shape, f"Get{axis}Coordinates")()) for axis in "XYZ")
    else:
        yield vtk_to_numpy(shape.GetPoints().GetData())
    kinds = ("Verts", "Lines", "Polys", "Strips") if shape.IsA("vtkPolyData") else ()
    for kind in ("Cells",) if shape.IsA("vtkUnstructuredGrid") else kinds:
        if (cells := getattr(shape, f"Get{kind}")()) is not None:
            yield vtk_to_numpy(cells.GetOffsetsArray())
            yield vtk_to_numpy(cells.GetConnectivityArray())
