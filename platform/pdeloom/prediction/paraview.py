"""A forecast as a .pvd series: an index, and a folder of the same name with a file per frame."""

import shutil
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import numpy as np

from pdeloom.base.outputs import Outputs
from pdeloom.base.storage import Location
from pdeloom.fields.description import Grid
from pdeloom.fields.mesh import SIMPLEX_TYPES, Mesh
from pdeloom.prediction.forecast import Forecast


def write_series(forecast: Forecast, index: Location, outputs: Outputs) -> None:
    """Nothing appears until every frame is sound, and the index comes last."""
    source, mesh, stem = forecast.description, forecast.mesh, PurePosixPath(index.name).stem
    names = [
        f"{stem}/{stem}_{n:05d}.{'vtu' if mesh else 'vtr'}" for n in range(len(forecast.times))
    ]
    folder = Location(index.uri.rpartition("/")[0])
    files = [outputs.claim(folder / name) for name in names]
    shape = _of_mesh(mesh) if mesh else _of_grid(source.grid, source.fields[0].offset)
    data = shape.cell_data if mesh and mesh.on_cells else shape.point_data
    # Without its own cells, a cell's value goes to each of its simplices.
    places = mesh.owners if mesh and mesh.on_cells and not len(mesh.types) else slice(None)
    with TemporaryDirectory(prefix="pdeloom-") as scratch:
        for file, layers in zip(files, forecast.layered(), strict=True):
            for layer, frame in zip(forecast.layers, layers, strict=True):
                ending = "" if layer == "prediction" else f"_{layer}"
                for name, values in _arrays(source.field_names, frame).items():
                    data[name + ending] = values[places]
            shape.save(Path(scratch) / file.name)
        for file in files:
            with (Path(scratch) / file.name).open("rb") as made, outputs.create(file) as target:
                shutil.copyfileobj(made, target)
    root = ElementTree.Element("VTKFile", type="Collection", version="1.0")
    listed = ElementTree.SubElement(root, "Collection")
    for time, name in zip(forecast.times.tolist(), names, strict=True):
        ElementTree.SubElement(listed, "DataSet", timestep=repr(time), part="0", file=name)
    ElementTree.indent(root)
    outputs.write(index, ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _arrays(names: tuple[str, ...], frame: np.ndarray) -> dict[str, np.ndarray]:
    """With x fastest. U_x, U_y and U_z become the vector U."""
    found = {name: values.ravel("F") for name, values in zip(names, frame, strict=True)}
    for stem in [name.removesuffix("_x") for name in names if name.endswith("_x")]:
        parts = [f"{stem}_{axis}" for axis in "xyz" if f"{stem}_{axis}" in found]
        if f"{stem}_y" in found and stem not in found:
            found[stem] = np.stack([found.pop(part) for part in parts], 1)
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
