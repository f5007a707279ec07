"""The process that runs pyvista. For each line [file, folder] it writes arrays, and answers.

It is run as a script, and imports nothing of pdeloom.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

_SIMPLICES = (pv.CellType.TETRA, pv.CellType.TRIANGLE, pv.CellType.LINE)


class RefusedError(Exception):
    pass


def convert(file: Path, folder: Path) -> dict[str, Any]:
    reader = _reader(file)
    times = list(getattr(reader, "time_values", None) or ())
    arrays: dict[tuple[str, str], dict[str, Any]] = {}
    for step in range(max(1, len(times))):
        if times:
            reader.set_active_time_point(step)
        grid = _joined(reader.read())
        if not step:
            nodes, stamp = np.array(grid.points, float), grid.field_data.get("TimeValue")
        elif not np.array_equal(grid.points, nodes):
            raise RefusedError(
                f"its mesh at time {times[step]:g} is not the first one, and a trajectory has one "
                "mesh. Save the displacement as a field, or interpolate to one mesh."
            )
        found = {
            (on, name): np.asarray(values).reshape(len(values), -1)
            for on, data in (("point", grid.point_data), ("cell", grid.cell_data))
            for name, values in data.items()
            if values.dtype.kind in "biuf"
        }
        if not step:
            _save_mesh(grid, folder)
            for number, (key, values) in enumerate(found.items()):
                arrays[key] = _begun(*key, values, max(1, len(times)), folder / f"{number}.npy")
        for key, one in arrays.items():
            if key in found and found[key].shape == one["stored"].shape[1:]:
                one["stored"][step] = found[key]
                one["changes"] |= not np.array_equal(found[key], one["stored"][0], equal_nan=True)
            else:
                one["is_partial"] = True
    for one in arrays.values():
        one.pop("stored").flush()
    stamps = times or ([] if stamp is None else np.ravel(stamp)[:1].tolist())
    return {"times": stamps, "arrays": list(arrays.values())}


def _reader(file: Path) -> Any:
    if file.is_dir() or file.suffix.lower() == ".foam":
        # The reader wants a file's name in the case, which need not exist.
        reader: Any = pv.OpenFOAMReader(
            next(file.glob("*.foam"), None) or file / "system/controlDict"
            if file.is_dir()
            else file
        )
        reader.cell_to_point_creation = reader.skip_zero_time = False
        reader.reader.Use64BitFloatsOn()
        return reader
    reader = pv.get_reader(file, force_ext=".xdmf" if file.suffix.lower() == ".xmf" else None)
    if isinstance(reader, pv.ExodusIIReader):
        reader.disable_displacements()
        reader.reader.SetSqueezePoints(False)
    return reader


def _joined(data: Any) -> pv.UnstructuredGrid:
    if not isinstance(data, pv.MultiBlock):
        blocks = [data]
    else:
        names = data.keys()
        inner = next((data[k] for k in ("internalMesh", "Element Blocks") if k in names), data)
        blocks = (
            list(inner.recursive_iterator(skip_none=True))
            if isinstance(inner, pv.MultiBlock)
            else [inner]
        )
    blocks = [block.cast_to_unstructured_grid() for block in blocks if block.n_points]
    if not blocks:
        raise RefusedError(
            "it holds no mesh that VTK can read. It is empty or damaged: get a new copy."
        )
    first = blocks[0]
    if len(blocks) == 1:
        return first
    if not all(np.array_equal(block.points, first.points) for block in blocks):
        return pv.MultiBlock(blocks).combine(merge_points=True)
    # Exodus's blocks share the file's nodes, whose order is kept.
    cells, types = (
        np.concatenate([getattr(b, key) for b in blocks]) for key in ("cells", "celltypes")
    )
    grid = pv.UnstructuredGrid(cells, types, first.points)
    grid.point_data.update(first.point_data)
    for name in (name for name in first.cell_data if all(name in b.cell_data for b in blocks)):
        grid.cell_data[name] = np.concatenate([block.cell_data[name] for block in blocks])
    return grid


def _begun(on: str, name: str, values: np.ndarray, frames: int, file: Path) -> dict[str, Any]:
    shape, whole = (frames, *values.shape), values.dtype.kind != "f"
    numbering = name.startswith("vtk") or (whole and len(np.unique(values)) == values.size)
    return {
        "name": name,
        "on": on,
        "shape": shape,
        "dtype": values.dtype.str,
        # Of a single frame, only the type can tell a marker from a field.
        "changes": frames == 1 and not whole,
        "is_idle": bool(numbering or (values == values.flat[0]).all()),
        "is_partial": False,
        "stored": np.lib.format.open_memmap(file, "w+", values.dtype, shape),
    }


def _save_mesh(grid: pv.UnstructuredGrid, folder: Path) -> None:
    bare = grid.copy()
    bare.clear_data()
    bare.cell_data["owner"] = np.arange(grid.n_cells)
    cut = bare.triangulate()
    kind = next((kind for kind in _SIMPLICES if kind in cut.celltypes), None)
    # The layout has no room for a polyhedron's faces, so its tetrahedra stand for it.
    listed = pv.CellType.POLYHEDRON not in grid.celltypes
    parts = {
        "nodes": np.array(grid.points, float),
        "simplices": cut.cells_dict[kind] if kind else [],
        "owners": cut.cell_data["owner"][cut.celltypes == kind] if kind else [],
        "cells": grid.cells if listed else [],
        "types": grid.celltypes if listed else [],
        "centres": np.array(bare.cell_centers().points, float),
    }
    for name, values in parts.items():
        np.save(folder / name, values if name in ("nodes", "centres") else np.array(values, int))


def serve() -> None:
    # VTK writes its warnings to both streams.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            with pv.VtkErrorCatcher(send_to_logging=False) as caught:
                reply = convert(*map(Path, json.loads(line)))
            if errors := [event.alert for event in caught.events if event.kind == "ERROR"]:
                raise ValueError(errors[0])
        except RefusedError as error:
            reply = {"error": str(error)}
        except Exception as error:  # each reader has its own exception types
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            reply = {
                "error": f"it cannot be read ({cause}). It is truncated or damaged: get a new copy."
            }
        print(json.dumps(reply), file=answers, flush=True)


if __name__ == "__main__":
    serve()
