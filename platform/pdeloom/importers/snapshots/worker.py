"""The process that runs VTK. For each line of a request it stores a series, and answers."""

import errno
import json
import os
import sys
from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

from pdeloom.base.errors import UsageError
from pdeloom.importers.snapshots.joining import JoinedDomain, Sources, joined, renumbered
from pdeloom.importers.snapshots.pieces import Piece, Snapshot
from pdeloom.importers.snapshots.scratch import ScratchArrays, Series
from pdeloom.importers.snapshots.vtk_files import exodus_snapshots, vtk_snapshots

_SIMPLICES = (pv.CellType.TETRA, pv.CellType.TRIANGLE, pv.CellType.LINE)
# The latest meshes, with their files. A run on one of them takes its order of points and cells.
KnownMeshes = deque[tuple[JoinedDomain, str]]


def serve() -> None:
    # VTK writes its warnings to both streams.
    answers, known = os.fdopen(os.dup(1), "w"), KnownMeshes(maxlen=4)
    os.dup2(2, 1)
    for line in sys.stdin:
        print(answer(line, known), file=answers, flush=True)


def answer(request: str, known: KnownMeshes) -> str:
    listed, kind, folder, as_mesh = json.loads(request)
    files = [[*map(Path, pieces)] for pieces in listed]
    with pv.VtkErrorCatcher(send_to_logging=False) as caught:
        try:
            reply = asdict(_convert(files, kind, Path(folder), as_mesh, known))
        except UsageError as error:
            reply = {"error": str(error)}
        except Exception as error:  # each reader has its own exception types
            reply = _unreadable(str(error) or type(error).__name__)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                reply = {"error": f"{folder} has no room for its values. Set TMPDIR elsewhere."}
    errors = [event.alert for event in caught.events if event.kind == "ERROR"]
    return json.dumps(_unreadable(errors[0]) if errors else reply)


def _convert(
    files: list[list[Path]], kind: str, folder: Path, as_mesh: bool, known: KnownMeshes
) -> Series:
    series = Series(kind)
    snapshots = _snapshots(files, series)
    arrays, times = ScratchArrays(folder, len(snapshots)), []
    first, layout, sources = None, list[bytes](), Sources()
    for step, (time, read) in enumerate(snapshots):
        pieces = _domain_pieces(read(), series.notes)
        times.append(pieces[0].time if time is None else time)
        if layout != (layout := [piece.digest for piece in pieces]):
            domain = joined(pieces, as_mesh)
            first = first or _reference_domain(domain, series, folder, known)
            sources = domain.sources_like(first)
        for key in dict.fromkeys(key for piece in pieces for key in piece.fields):
            if key[0] not in sources:
                raise _other_mesh(
                    f"time {times[-1]:g}" if times[-1] is not None else f"frame {step}"
                )
            if all(key in piece.arrays for piece in pieces):
                values = np.concatenate([piece.arrays[key] for piece in pieces])[sources[key[0]]]
                if len(values):
                    arrays.add(step, key, values, pieces[0].components.get(key, []))
            else:
                series.notes.append(f"Left out: {key[1]}, which only some pieces of the mesh have.")
    if first is None:
        raise _no_mesh()
    series.times = [time for time in times if time is not None] if None not in times else []
    series.arrays, series.notes = arrays.finished(), list(dict.fromkeys(series.notes))
    return series


def _snapshots(files: list[list[Path]], series: Series) -> list[Snapshot]:
    """`files` are those of each frame, or the one of all."""
    first = files[0][0]
    if series.format == "OpenFOAM":
        from pdeloom.importers.snapshots.openfoam import case_snapshots

        return case_snapshots(first if first.is_dir() else first.parent, series)
    if series.format == "XDMF":
        from pdeloom.importers.snapshots.xdmf import xdmf_snapshots

        return [snapshot for (file,) in files for snapshot in xdmf_snapshots(file, series.notes)]
    return exodus_snapshots(first) if series.format == "Exodus" else vtk_snapshots(files)


def _domain_pieces(pieces: list[Piece], notes: list[str]) -> list[Piece]:
    """Without the blocks of its boundary. Blocks that give one mesh other arrays become one."""
    pieces = [piece for piece in pieces if piece.shape.GetNumberOfPoints()]
    if not pieces:
        raise _no_mesh()
    if len(pieces) == 1:
        return pieces
    dimensions = [piece.shape.GetMaxSpatialDimension() for piece in pieces]
    if min(dimensions) < max(dimensions):
        notes.append("Left out: blocks of a lower dimension than the mesh, such as boundaries.")
    found: dict[bytes, Piece] = {}
    for piece in (p for p, own in zip(pieces, dimensions, strict=True) if own == max(dimensions)):
        if (same := found.setdefault(piece.digest, piece)) is not piece:
            same.arrays |= piece.arrays
            same.components |= piece.components
    return list(found.values())


def _reference_domain(
    domain: JoinedDomain, series: Series, folder: Path, known: KnownMeshes
) -> JoinedDomain:
    """The mesh or grid whose order the series takes."""
    series.coordinates = domain.coordinates
    if domain.mesh is None:
        return domain
    for other, file in known:
        if len(domain.sources_like(other)) == len(domain.sources):
            series.mesh = file
            return other
    series.mesh = str(folder / "mesh.npz")
    np.savez(series.mesh, **_mesh_parts(domain.mesh))
    known.appendleft((domain, series.mesh))
    return domain


def _mesh_parts(mesh: pv.UnstructuredGrid) -> dict[str, Any]:
    """The members of a `Mesh`."""
    # How VTK cuts a cell depends on the numbers of its nodes, and the points' weights must not.
    order = np.lexsort(mesh.points.T)
    bare = renumbered(mesh, np.argsort(order), mesh.points[order])
    bare.cell_data["owner"] = np.arange(mesh.n_cells)
    cut = bare.triangulate()
    kind = next((kind for kind in _SIMPLICES if mesh.n_cells and kind in cut.celltypes), None)
    if kind is None:
        return {"nodes": np.array(mesh.points, float)}
    # The layout has no room for a polyhedron's faces, so its tetrahedra stand for it.
    listed = pv.CellType.POLYHEDRON not in mesh.celltypes
    return {
        "nodes": np.array(mesh.points, float),
        "simplices": order[cut.cells_dict[kind]],
        "cells": np.array(mesh.cells if listed else [], int),
        "types": np.array(mesh.celltypes if listed else [], int),
        "centres": np.array(bare.cell_centers().points, float),
        "owners": np.array(cut.cell_data["owner"][cut.celltypes == kind], int),
    }


def _no_mesh() -> UsageError:
    return UsageError("it holds no mesh that VTK can read. It is empty or damaged: get a new copy.")


def _other_mesh(when: str) -> UsageError:
    return UsageError(
        f"its mesh at {when} is not the first one, and a trajectory has one mesh. Save the "
        "displacement as a field, or interpolate to one mesh. If the files are pieces of one "
        "mesh, import the .pvtu or .pvd that lists them."
    )


def _unreadable(cause: str) -> dict[str, str]:
    cause = " ".join(cause.split())[:300]
    return {"error": f"it cannot be read ({cause}). It is truncated or damaged: get a new copy."}


if __name__ == "__main__":
    serve()
