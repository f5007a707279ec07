"""VTK, XDMF, Exodus and OpenFOAM. pyvista reads them in its own process, since it can crash."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.fields.mesh import Mesh
from pdeloom.importers.arrays import Array, Box, Container
from pdeloom.importers.containers.references import check_references

_FORMATS = {".pvd": "VTK", ".foam": "OpenFOAM"} | dict.fromkeys((".xdmf", ".xmf"), "XDMF")
_FORMATS |= dict.fromkeys((".e", ".exo", ".ex2", ".exii"), "Exodus")
# Files that hold many times, and those that hold one.
SERIES, FRAMES = tuple(_FORMATS), (".vtu", ".pvtu", ".vtp", ".vtk")


def need_pyvista(purpose: str) -> None:
    if find_spec("pyvista") is None:
        raise UsageError(f"{purpose} needs the extra `mesh`. In a clone: pip install '.[mesh]'")


class Converter:
    """Turns each file into arrays in a scratch folder, once."""

    def __init__(self) -> None:
        self._stack, self._done = ExitStack(), dict[Location, Container]()
        self._worker: subprocess.Popen[str] | None = None

    def close(self) -> None:
        self._stack.close()
        self._worker, self._done = None, {}

    def open(self, file: Location) -> Container:
        if file not in self._done:
            need_pyvista("reading it")
            if not file.is_local:
                raise UsageError("a mesh is read from a local disk. Copy it there, with its parts.")
            check_references(path := Path(file.path))
            folder = Path(self._stack.enter_context(TemporaryDirectory(prefix="pdeloom-")))
            self._done[file] = _container(path, folder, self._convert(path, folder))
        return self._done[file]

    def _convert(self, file: Path, folder: Path) -> dict[str, Any]:
        if self._worker is None:
            command = [sys.executable, "-P", str(Path(__file__).with_name("vtk_worker.py"))]
            pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            worker = subprocess.Popen(command, stderr=subprocess.DEVNULL, text=True, **pipes)
            self._worker = self._stack.enter_context(worker)
            self._stack.callback(worker.kill)
        assert self._worker.stdin is not None
        assert self._worker.stdout is not None
        print(json.dumps([str(file), str(folder)]), file=self._worker.stdin, flush=True)
        if not (line := self._worker.stdout.readline()):
            status, self._worker = self._worker.wait(), None
            raise UsageError(
                f"VTK's reader crashed on it (exit status {status}), as it does on OpenGeoSys's "
                "XDMF and on some damaged files. Have your solver write a .pvd series instead."
            )
        if "error" in (reply := json.loads(line)):
            raise UsageError(reply["error"])
        return reply


def _container(file: Path, folder: Path, reply: dict[str, Any]) -> Container:
    def values(number: int, box: Box) -> np.ndarray:
        return np.array(np.load(folder / f"{number}.npy", mmap_mode="r")[box])

    arrays = {}
    for number, one in enumerate(reply["arrays"]):
        # An array may be both on the points and on the cells.
        name = f"{one['name']}_of_cells" if one["name"] in arrays else one["name"]
        about = tuple(one["shape"]), np.dtype(one["dtype"]), partial(values, number)
        if not one["is_partial"]:
            arrays[name] = Array(
                name, *about, ("time", one["on"], "component"), one, in_memory=True
            )

    @cache
    def mesh(on_cells: bool) -> Mesh:
        parts = {name: np.load(folder / f"{name}.npy") for name in Mesh.__dataclass_fields__}
        none = dict.fromkeys(() if on_cells else ("centres", "owners"), np.zeros(0, int))
        return Mesh(**parts | none) if len(parts["simplices"]) else Mesh.of(parts["nodes"])

    times, notes = reply["times"], []
    if not times and (found := re.search(r"(\d+)$", file.stem)):
        times = [int(found[1])]
        notes.append("The files hold no times, so their numbers count as times. See --dt.")
    if partial_ones := [one["name"] for one in reply["arrays"] if one["is_partial"]]:
        notes.append(f"Left out: {', '.join(partial_ones[:8])}, which some of the times lack.")
    kind = "OpenFOAM" if file.is_dir() else _FORMATS.get(file.suffix.lower(), "VTK")
    facts = {"format": kind, "mesh": mesh, "notes": notes}
    facts["times"] = np.array(times, float) if times else None
    return Container("vtk", arrays, {"": facts}, file.name)
