"""A forecast as a .pvd series: an index, and a folder of the same name with a file per frame."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import numpy as np

from pdeloom.base.errors import RunError
from pdeloom.base.outputs import Outputs
from pdeloom.base.storage import Location
from pdeloom.fields.description import AXES, Description, Grid
from pdeloom.fields.mesh import SIMPLEX_TYPES, Mesh
from pdeloom.prediction.forecast import Forecast


def write_series(forecast: Forecast, index: Location, outputs: Outputs) -> None:
    """Nothing appears or is replaced until every file is whole, and the index comes last."""
    stem, ending = PurePosixPath(index.name).stem, "vtu" if forecast.mesh else "vtr"
    names = [f"{stem}/{stem}_{n:05d}.{ending}" for n in range(len(forecast.times))]
    folder = Location(index.uri.rpartition("/")[0])
    files = [outputs.claim(folder / name) for name in names]
    try:
        with ExitStack() as unfinished:

            def stage(file: Location, content: bytes) -> None:
                with unfinished.enter_context(outputs.create(file)) as opened:
                    opened.write(content)

            stage(index, _index(forecast.times, names))
            for file, content in zip(files, _frames(forecast), strict=True):
                stage(file, content)
    except OSError as error:
        raise RunError(
            f"{index} could not be written ({error.strerror or error}). Make room there, or "
            "choose another --out."
        ) from None
    finally:
        if folder.is_local:
            # This removes the frames' folder only if a failure left it empty.
            with suppress(OSError):
                Path(folder.path, stem).rmdir()


def _index(times: np.ndarray, names: list[str]) -> bytes:
    root = ElementTree.Element("VTKFile", type="Collection", version="1.0")
    listed = ElementTree.SubElement(root, "Collection")
    for time, name in zip(times.tolist(), names, strict=True):
        ElementTree.SubElement(listed, "DataSet", timestep=repr(time), part="0", file=name)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _frames(forecast: Forecast) -> Iterator[bytes]:
    """Each file's content. Writing to a disk itself, VTK would not report a failure."""
    from vtkmodules.vtkIOXML import vtkXMLRectilinearGridWriter, vtkXMLUnstructuredGridWriter

    source, mesh = forecast.description, forecast.mesh
    shape = _of_mesh(mesh) if mesh else _of_grid(source.grid, source.fields[0].offset)
    data = shape.cell_data if mesh and mesh.on_cells else shape.point_data
    # Without its own cells, a cell's value goes to each of its simplices.
    places = mesh.owners if mesh and mesh.on_cells and not len(mesh.types) else slice(None)
    writer = vtkXMLUnstructuredGridWriter() if mesh else vtkXMLRectilinearGridWriter()
    writer.SetInputData(shape)
    writer.WriteToOutputStringOn()
    for layers in forecast.layered():
        for layer, frame in zip(forecast.layers, layers, strict=True):
            ending = "" if layer == "prediction" else f"_{layer}"
            for name, values in _arrays(source, mesh, frame).items():
                # VTK puts a name into its XML as it is.
                data[escape(name + ending, {'"': "&quot;"})] = values[places]
        writer.Write()
        yield writer.GetOutputString().encode()


def _arrays(source: Description, mesh: Mesh | None, frame: np.ndarray) -> dict[str, np.ndarray]:
    """With x fastest. A vector has three components, as glyphs and streamlines need.

    U_x and U_y of the vector U were one array, and are one again. Other components keep theirs.
    """
    names = source.field_names
    found = {name: values.ravel("F") for name, values in zip(names, frame, strict=True)}
    for vector in dict.fromkeys(field.vector for field in source.fields if field.vector):
        parts = [names[at] for at in source.components(vector)]
        if vector not in found:
            values = np.zeros((frame[0].size, 3), frame.dtype)
            for axis, part in zip(mesh.axes if mesh else range(3), parts, strict=False):
                is_own = part in (f"{vector}_{label}" for label in AXES)
                values[:, axis] = found.pop(part) if is_own else found[part]
            found[vector] = values
    # A flow on a plane may have three components, which models treat as scalars.
    for stem in [name.removesuffix("_x") for name in names if name.endswith("_x")]:
        parts = [f"{stem}_{axis}" for axis in AXES]
        if stem not in found and all(part in found for part in parts):
            found[stem] = np.stack([found[part] for part in parts], 1)
    return found


def _of_mesh(mesh: Mesh) -> Any:
    import pyvista

    if len(mesh.types):
        return pyvista.UnstructuredGrid(mesh.cells, mesh.types.astype(np.uint8), mesh.nodes)
    return pyvista.UnstructuredGrid(
        {SIMPLEX_TYPES[mesh.simplices.shape[1]]: mesh.simplices}, mesh.nodes
    )


def _of_grid(grid: Grid, offset: tuple[float, ...]) -> Any:
    """Staggered fields are drawn where the first one lies."""
    import pyvista

    return pyvista.RectilinearGrid(*(grid.positions(axis, at) for axis, at in enumerate(offset)))
