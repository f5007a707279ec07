"""COMSOL text exports whose points lie on a grid."""

from pdeloom.importers.arrays import Container
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.points import grid_of, on_grid
from pdeloom.importers.reading import Reading, Variable


def read(file: Container, options: ImportOptions) -> list[Reading]:
    if file.kind != "comsol":
        return []
    coordinates, point_of_node = grid_of(file["points"].whole())
    variables = [
        Variable(on_grid(array, 2, point_of_node), ("sample", "time", *coordinates))
        if len(array.shape) > 1
        else Variable(array, ("sample",))
        for name, array in file.arrays.items()
        if name not in ("points", "t")
    ]
    return [Reading("COMSOL", variables, file["t"].whole(), coordinates=coordinates)]
