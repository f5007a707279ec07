"""The snapshots of an OpenFOAM case, whole or decomposed, with its patches as arrays."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.vtkIOGeometry import vtkOpenFOAMReader

from pdeloom.base.errors import UsageError
from pdeloom.importers.snapshots.foam_files import DictionaryFile, labels_in
from pdeloom.importers.snapshots.foam_settings import add_settings
from pdeloom.importers.snapshots.pieces import Piece, Snapshot, pieces_in
from pdeloom.importers.snapshots.scratch import Series

_TIME = re.compile(r"-?\d+\.?\d*(e[-+]?\d+)?")
# Patches that are no boundary of the flow.
_INNER = {"empty", "wedge", "processor", "processorCyclic"}
# VTK reorders a symmetric tensor, whose file has xx, xy, xz, yy, yz and zz.
_TENSORS = {6: "xx yy zz xy yz xz", 9: "xx xy xz yx yy yz zx zy zz"}


def case_snapshots(case: Path, series: Series) -> list[Snapshot]:
    roots = _roots(case)
    folders = [_time_folders(root) for root in roots]
    # A run that was killed may have written its last time on some ranks only.
    if not (times := sorted(set(folders[0]).intersection(*folders))):
        raise UsageError("it has no folder of a time. Copy 0.orig to 0, or run the solver.")
    if lost := sorted(set(folders[0]).union(*folders) - set(times)):
        listed = ", ".join(f"{time:g}" for time in lost)
        series.notes.append(f"Left out: the time(s) {listed}, which only some ranks have.")
    # The case's own first time still has the boundary conditions as the user wrote them.
    whole = _time_folders(case)
    starts = [own[min(own)] for own in ([whole] if whole and min(whole) <= times[0] else folders)]
    fields = {f.name.removesuffix(".gz") for t in (0, -1) for f in folders[0][times[t]].iterdir()}
    add_settings(series, case, starts, fields)
    readers, patches = [*map(_reader, roots)], [_patches(root, case) for root in roots]
    names = dict.fromkeys(name for own in patches for name in own)

    def read(time: float) -> list[Piece]:
        found = []
        for reader, own in zip(readers, patches, strict=True):
            reader.UpdateTimeStep(time)
            regions = pieces_in(reader.GetOutput())
            for piece in regions:
                for key, values in piece.arrays.items():
                    piece.components[key] = _TENSORS.get(values.shape[1], "").split()
            for name in names if len(regions) == 1 else ():
                marker = np.zeros((regions[0].shape.GetNumberOfCells(), 1), "u1")
                marker[own.get(name, [])] = 1
                regions[0].arrays["cell", f"patch_{name}"] = marker
            found += regions
        return found

    return [(time, partial(read, time)) for time in times]


def _roots(case: Path) -> list[Path]:
    """The case itself, or its ranks' folders if they have more times."""
    ranks = {int(one.name[9:]): one for one in case.glob("processor*") if one.name[9:].isdigit()}
    has_mesh, whole = any(case.glob("constant/**/polyMesh/faces*")), len(_time_folders(case))
    if ranks and (not has_mesh or len(_time_folders(ranks[min(ranks)])) > whole):
        return [ranks[number] for number in sorted(ranks)]
    if any(len(_time_folders(one)) > whole for one in case.glob("processors*")):
        raise UsageError("its ranks' output is collated in one folder. Run reconstructPar on it.")
    if not has_mesh:
        raise UsageError("it has no mesh in constant/polyMesh. Run blockMesh, or copy the mesh.")
    return [case]


def _time_folders(root: Path) -> dict[float, Path]:
    folders = (one for one in root.iterdir() if _TIME.fullmatch(one.name) and one.is_dir())
    return {float(folder.name): folder for folder in folders}


def _reader(root: Path) -> Any:
    reader = vtkOpenFOAMReader()
    # It wants the name of a file in the case, which need not exist.
    reader.SetFileName(str(root / "case.foam"))
    reader.CreateCellToPointOff()
    reader.Use64BitFloatsOn()
    reader.UpdateInformation()
    reader.DisableAllLagrangianArrays()
    return reader


def _patches(root: Path, case: Path) -> dict[str, np.ndarray]:
    """The cells that have a face on each."""
    if not any((mesh := root / "constant/polyMesh").glob("owner*")):
        return {}
    owners, found = labels_in(mesh / "owner"), {}
    for name, patch in DictionaryFile(mesh / "boundary", case).entries.items():
        if "startFace" in patch and patch["type"][0] not in _INNER:
            start = int(patch["startFace"][0])
            found[name] = owners[start : start + int(patch["nFaces"][0])]
        for neighbour in (f"processor{rank:.0f}" for rank in patch.get("neighbProcNo", ())):
            if not (case / neighbour).is_dir():
                raise UsageError(f"its folder {neighbour} is missing. Copy that with it.")
    return found
