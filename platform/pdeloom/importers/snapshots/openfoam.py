"""The snapshots of an OpenFOAM case, whole or decomposed, with its patches as arrays.

VTK reads only the mesh: it fails on the macros that a hand-written field has.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.vtkIOGeometry import vtkOpenFOAMReader

from pdeloom.base.errors import UsageError
from pdeloom.importers.snapshots.foam_files import (
    DictionaryFile,
    Values,
    class_of,
    files_in,
    labels_in,
)
from pdeloom.importers.snapshots.foam_settings import add_settings
from pdeloom.importers.snapshots.pieces import Piece, Snapshot, pieces_in
from pdeloom.importers.snapshots.scratch import PATCH, Series

_TIME = re.compile(r"-?\d+\.?\d*(e[-+]?\d+)?")
# Patches that are no boundary of the flow.
_INNER = {"empty", "wedge", "processor", "processorCyclic"}
# Each kind's components as its files list them.
_COMPONENTS = {
    "volScalarField": [""],
    "volSphericalTensorField": [""],
    "volVectorField": ["x", "y", "z"],
    "volSymmTensorField": ["xx", "xy", "xz", "yy", "yz", "zz"],
    "volTensorField": ["xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz"],
}
# The order in which ParaView shows a symmetric tensor, and datasets store it.
_SYMMETRIC = [0, 3, 5, 1, 4, 2]


def case_snapshots(case: Path, series: Series) -> list[Snapshot]:
    roots = _roots(case)
    folders = [_time_folders(root) for root in roots]
    # A run that was killed may have written its last time on some ranks only.
    if not (times := sorted(set(folders[0]).intersection(*folders))):
        raise UsageError("it has no folder of a time. Copy 0.orig to 0, or run the solver.")
    if lost := sorted(set(folders[0]).union(*folders) - set(times)):
        listed = ", ".join(f"{time:g}" for time in lost)
        series.notes.append(f"Left out: the time(s) {listed}, which only some ranks have.")
    regions = sorted(mesh.parent.name for mesh in roots[0].glob("constant/*/polyMesh")) or [""]
    # The case's own first time still has the boundary conditions as the user wrote them.
    whole = _time_folders(case)
    starts = [own[min(own)] for own in ([whole] if whole and min(whole) <= times[0] else folders)]
    fields = {f.name for t in (0, -1) for r in regions for f in files_in(folders[0][times[t]] / r)}
    add_settings(series, case, starts, regions, fields)
    parts = [(_Part(case, region), own) for own in folders for region in regions]

    def read(time: float) -> list[Piece]:
        pieces = [part.piece(own[time], series.notes) for part, own in parts]
        for name in dict.fromkeys(name for part, _ in parts for name in part.patches):
            for piece, (part, _) in zip(pieces, parts, strict=True):
                marker = np.zeros((piece.shape.GetNumberOfCells(), 1), "u1")
                marker[part.patches.get(name, [])] = 1
                piece.arrays["cell", PATCH + name] = marker
        return pieces

    return [(time, partial(read, time)) for time in times]


class _Part:
    """One region of one rank, read in order of time."""

    def __init__(self, case: Path, region: str) -> None:
        self._case, self._region, self._mesh = case, region, None
        # The cells that have a face on each.
        self.patches: dict[str, np.ndarray] = {}

    def piece(self, time: Path, notes: list[str]) -> Piece:
        own = time / self._region / "polyMesh"
        if self._mesh is None:
            usual = time.parent / "constant" / self._region / "polyMesh"
            self.patches = _patches(own if any(own.glob("owner*")) else usual, self._case)
        if self._mesh is None or own.is_dir():
            self._mesh = _mesh_at(time, self._region)
        piece = Piece(self._mesh)
        for file in files_in(time / self._region):
            if (kind := class_of(file)) in _COMPONENTS:
                _add_field(piece, file, _COMPONENTS[kind], self._case)
            elif "Field" in kind:
                notes.append(f"Left out: {file.name}, which is a {kind}.")
        return piece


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


def _mesh_at(time: Path, region: str) -> Any:
    reader = vtkOpenFOAMReader()
    # It wants the name of a file in the case, which need not exist.
    reader.SetFileName(str(time.parent / "case.foam"))
    reader.UpdateInformation()
    reader.SetTimeValue(float(time.name))
    reader.Modified()
    reader.UpdateInformation()
    for kind in ("Cell", "Point", "Lagrangian", "Patch"):
        getattr(reader, f"DisableAll{kind}Arrays")()
    reader.SetPatchArrayStatus(f"/{region}/internalMesh" if region else "internalMesh", 1)
    reader.UpdateTimeStep(float(time.name))
    (piece,) = pieces_in(reader.GetOutput())
    return piece.shape


def _add_field(piece: Piece, file: Path, components: list[str], case: Path) -> None:
    value = DictionaryFile(file, case).entries.get("internalField", [])
    shape = piece.shape.GetNumberOfCells(), len(components)
    lists = [word.array for word in value if isinstance(word, Values)]
    numbers = [word for word in value if isinstance(word, float)]
    # Code, which is never run, leaves the field without values at this time.
    if not lists and any(str(word).startswith(("#", "$")) for word in value):
        return
    if not lists and len(numbers) == shape[1]:
        lists = [np.broadcast_to(numbers, shape)]
    if not lists or lists[0].shape != shape:
        raise UsageError(
            f"{file.relative_to(case)} does not hold a value for each of the {shape[0]} cells. It "
            "is truncated, or of another mesh: remove that time, or get a new copy."
        )
    order = _SYMMETRIC if shape[1] == 6 else range(shape[1])
    piece.arrays["cell", file.name] = lists[0][:, order].astype(float)
    piece.components["cell", file.name] = [components[at] for at in order]


def _patches(mesh: Path, case: Path) -> dict[str, np.ndarray]:
    owners, found = labels_in(mesh / "owner"), {}
    for name, patch in DictionaryFile(mesh / "boundary", case).entries.items():
        if "startFace" in patch and patch["type"][0] not in _INNER:
            start = int(patch["startFace"][0])
            found[name] = owners[start : start + int(patch["nFaces"][0])]
        for rank in patch.get("neighbProcNo", ()):
            if not (case / f"processor{rank:.0f}").is_dir():
                raise UsageError(f"its folder processor{rank:.0f} is missing. Copy that with it.")
    return found
