"""PDEArena's Navier-Stokes files: one group per split, with smoke and staggered velocity."""

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import Split
from pdeloom.importers.arrays import Container
from pdeloom.importers.formats.contents import FileContents, Variable
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.schema.unused_variables import padded

_GROUPS: dict[str, Split] = {"train": "train", "valid": "validation", "test": "test"}
_AXES = ("sample", "time", "x", "y")


def read(file: Container, options: ImportOptions) -> list[FileContents]:
    return [
        _group(file, group)
        for group in _GROUPS
        if all(f"{group}/{name}" in file for name in ("u", "vx", "vy", "t", "x", "y", "dt"))
    ]


def _group(file: Container, group: str) -> FileContents:
    # The last face was dropped, so each component sits on its cell's lower face.
    variables = [
        Variable(file[f"{group}/u"], _AXES, ("smoke",)),
        Variable(file[f"{group}/vx"], _AXES, offsets=((0, 0.5),)),
        Variable(file[f"{group}/vy"], _AXES, offsets=((0.5, 0),)),
    ]
    steps = file[f"{group}/dt"].whole().ravel()
    if not np.allclose(steps, steps[0], rtol=1e-6, atol=0):
        raise UsageError(f"'{group}/dt' differs between trajectories, and a source has one dt.")
    reading = FileContents(
        "PDEArena",
        variables,
        times=file[f"{group}/t"].whole(),
        dt=float(steps[0]),
        place=0.5,
        vectors={"velocity": ("vx", "vy")},
        boundary={"x": "wall", "y": "wall"},
        split=_GROUPS[group],
        notes=["The time step is the file's 'dt'; the spacing of its 't' is not the true one."],
    )
    for axis in "xy":
        # The file's coordinates run from wall to wall, but its values are in cells.
        stated = np.atleast_2d(file[f"{group}/{axis}"].whole())[0]
        centres = (np.arange(len(stated)) + 0.5) / len(stated)
        reading.coordinates[axis] = stated[0] + centres * (stated[-1] - stated[0])
    if f"{group}/buo_y" in file:
        buoyancy = file[f"{group}/buo_y"]
        variables.append(Variable(buoyancy, padded(buoyancy, ("sample",) * buoyancy.rank)))
    file.taken |= {f"{group}/dx", f"{group}/dy"}
    return reading
