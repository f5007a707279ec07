"""COMSOL text exports."""

from pdeloom.importers.arrays import Container
from pdeloom.importers.formats.contents import FileContents, Variable
from pdeloom.importers.formats.points import PointLayout
from pdeloom.importers.options import ImportOptions


def read(file: Container, options: ImportOptions) -> list[FileContents]:
    if file.kind != "comsol":
        return []
    layout = PointLayout(file["points"].whole())
    variables = [
        Variable(layout.arranged(array, 2), ("sample", "time", *layout.axes))
        if len(array.shape) > 1
        else Variable(array, ("sample",))
        for name, array in file.arrays.items()
        if name not in ("points", "t")
    ]
    return [layout.placed(FileContents("COMSOL", variables, file["t"].whole()))]
