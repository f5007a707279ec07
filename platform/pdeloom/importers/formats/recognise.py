"""Choosing the reader for a file."""

from pdeloom.base.errors import UsageError
from pdeloom.importers.arrays import Container
from pdeloom.importers.formats import (
    comsol,
    fno,
    matching,
    named,
    neuraloperator,
    pdearena,
    pdebench,
    poseidon,
    well,
)
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.reading import Reading

# Each returns nothing for a file that is not its own. The particular come before the general.
_READERS = (comsol, well, pdebench, pdearena, fno, neuraloperator, poseidon, named)


def recognise(file: Container, options: ImportOptions) -> list[Reading]:
    """The file as its format has it, unless --key or --axes say something else."""
    readings: list[Reading] = []
    for reader in _READERS:
        try:
            readings = reader.read(file, options)
        except UsageError:
            if not options.axes or not options.key:
                raise
        if readings and all(_narrow(reading, options) for reading in readings):
            break
    else:
        readings = matching.read(file, options)
    for reading in readings:
        reading.check()
    return readings


def _narrow(reading: Reading, options: ImportOptions) -> bool:
    """Keep the variables that --key names. False if the flags contradict the format."""
    if options.key:
        known = {v.array.name.rpartition("/")[2]: v for v in reading.variables}
        known |= {variable.array.name: variable for variable in reading.variables}
        if not all(key.lstrip("/") in known for key in options.key):
            return False
        reading.variables = [known[key.lstrip("/")] for key in options.key]
    return not options.axes or any(v.axes == options.axes for v in reading.variables)
