"""The snapshots of the formats that VTK reads: its own, and Exodus."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import pyvista as pv
from vtkmodules import vtkIOXML

from pdeloom.base.errors import UsageError
from pdeloom.importers.containers.references import COLLECTIONS, INDEXES, listed_in
from pdeloom.importers.snapshots.pieces import Piece, Snapshot, pieces_in

_XML_READERS = {
    ".vtu": vtkIOXML.vtkXMLUnstructuredGridReader,
    ".vtp": vtkIOXML.vtkXMLPolyDataReader,
    ".vti": vtkIOXML.vtkXMLImageDataReader,
    ".vtr": vtkIOXML.vtkXMLRectilinearGridReader,
    ".vts": vtkIOXML.vtkXMLStructuredGridReader,
}
_MAX_NESTING = 8


def vtk_snapshots(files: list[list[Path]]) -> list[Snapshot]:
    """Of a collection, of a file with several times, or of the files of each time."""
    if (ending := files[0][0].suffix.lower()) in COLLECTIONS:
        parts = defaultdict(list)
        for time, part in listed_in(files[0][0]):
            parts[time].append(part)
        return [(t, partial(_pieces_of, parts[t])) for t in sorted(parts, key=lambda t: t or 0)]
    if ending in (*_XML_READERS, *INDEXES, ".vtk"):
        return [(None, partial(_pieces_of, pieces)) for pieces in files]
    return [snapshot for (file,) in files for snapshot in _of_steps(file)]


def exodus_snapshots(file: Path) -> list[Snapshot]:
    reader = pv.ExodusIIReader(file)
    reader.disable_displacements()
    reader.reader.SetSqueezePoints(False)

    def read(step: int) -> list[Piece]:
        if reader.time_values:
            reader.set_active_time_point(step)
        return pieces_in(reader.read()["Element Blocks"])

    return [(t, partial(read, step)) for step, t in enumerate(reader.time_values or [None])]


def _of_steps(file: Path) -> list[Snapshot]:
    """VTKHDF."""
    from vtkmodules.vtkIOHDF import vtkHDFReader

    def opened() -> Any:
        reader = vtkHDFReader()
        reader.SetFileName(str(file))
        reader.UpdateInformation()
        return reader

    def read(reader: Any, time: float | None) -> list[Piece]:
        reader = reader or opened()
        reader.Update() if time is None else reader.UpdateTimeStep(time)
        return pieces_in(reader.GetOutputDataObject(0))

    reader = opened()
    if times := reader.GetOutputInformation(0).Get(reader.GetExecutive().TIME_STEPS()):
        return [(time, partial(read, reader, time)) for time in times]
    # Of a file for each time, only one is open at once.
    return [(None, partial(read, None, None))]


def _pieces_of(files: list[Path], depth: int = 0) -> list[Piece]:
    """VTK's own readers of an index would leave no sign of where its pieces meet."""
    if depth > _MAX_NESTING:
        raise UsageError(f"its indexes are nested over {_MAX_NESTING} deep. Check for a loop.")
    found: list[Piece] = []
    for file in files:
        if (ending := file.suffix.lower()) in INDEXES:
            found += _pieces_of([part for _, part in listed_in(file)], depth + 1)
        elif ending in _XML_READERS:
            found += _of_xml(_XML_READERS[ending](), file)
        elif ending == ".vtk":
            found += pieces_in(pv.read(file))
        elif ending in (".vtkhdf", ".hdf"):
            found += _of_steps(file)[0][1]()
        else:
            raise UsageError(f"it refers to {file.name}, which is no VTK file. Check the index.")
    return found


def _of_xml(reader: Any, file: Path) -> list[Piece]:
    reader.SetFileName(str(file))
    reader.UpdateInformation()
    # Ranks that write to one file each add a piece.
    count = reader.GetNumberOfPieces() if hasattr(reader, "GetNumberOfPieces") else 1
    found = []
    for number in range(count):
        reader.UpdatePiece(number, count, 0)
        data = reader.GetOutput().NewInstance()
        data.ShallowCopy(reader.GetOutput())
        found.append(Piece.of(data))
    return found
