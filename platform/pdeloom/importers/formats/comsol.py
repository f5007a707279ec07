"""COMSOL text exports."""

from pdeloom.importers.arrays import Container
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.points import Layout
from pdeloom.importers.reading import Reading, Variable


def read(file: Container, options: ImportOptions) -> list[Reading]:
    if file.kind != "comsol":
        return []
    layout = Layout(file["points"].whole())
    variables = [
        Variable(layout.arranged(array, 2), ("sample", "time", *layout.axes))
        if len(array.shape) > 1
        else Variable(array, ("sample",))
        for name, array in file.arrays.items()
        if name not in ("points", "t")
    ]
    return [layout.placed(Reading("COMSOL", variables, file["t"].whole()))]
