"""Poseidon's NetCDF files, whose channels are named only in its loader's code."""

import re

from pdeloom.importers.arrays import Container
from pdeloom.importers.formats.contents import FileContents, Variable
from pdeloom.importers.options import ImportOptions, role_of

_PUBLISHED = re.compile(r"(NS|CE|GCE|FNS|Wave)-|ACE\b")
_CHUNK = re.compile(r"(velocity|data|solution)_\d+")
_EULER = ("density", "u", "v", "pressure")
_CHANNELS = {
    ("velocity", 2): ("u", "v"),
    ("velocity", 3): ("u", "v", "tracer"),
    ("data", 4): _EULER,
    ("data", 5): (*_EULER, "channel_4"),
    ("solution", 2): ("u", "v"),
    ("solution", 4): _EULER,
    ("solution", 5): (*_EULER, "channel_4"),
    ("solution", 6): (*_EULER, "channel_4", "gravity"),
}
_VALIDATION, _TEST = 120, 240


def read(file: Container, options: ImportOptions) -> list[FileContents]:
    key = next((name for name in ("velocity", "data", "solution") if name in file), None)
    if key is None or not file.file_name.endswith(".nc"):
        return []
    array, published = file[key], _PUBLISHED.match(file.file_name)
    # A file that names its own axes is believed before a table of another project's files.
    if not published and {"time", "x"} <= {role_of(name) for name in array.dims}:
        return []
    space = ("y", "x") if file.file_name.startswith("NS-SL") else ("x", "y")
    if len(array.shape) == 5 and (names := _CHANNELS.get((key, array.shape[2]))):
        variables = [Variable(array, ("sample", "time", "field", *space), names)]
    elif len(array.shape) == 4 and key == "solution" and (published or "c" in file):
        variables = [Variable(array, ("sample", "time", *space), ("u",))]
        if "c" in file:
            variables.append(Variable(file["c"], ("sample", *space)))
    else:
        return []
    reading = FileContents("Poseidon", variables, inputs=("gravity",))
    if "v" in variables[0].names:
        reading.vectors = {"velocity": ("u", "v")}
    if space[0] == "y":
        reading.notes.append("The spatial axes of NS-SL are swapped, as Poseidon's loader does.")
    whole = key != "solution" and not _CHUNK.match(file.file_name)
    if whole and array.shape[0] > _VALIDATION + _TEST:
        reading.held_out = (_VALIDATION, _TEST)
    return [reading]
